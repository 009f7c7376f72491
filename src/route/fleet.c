#include "route/fleet.h"

#include <assert.h>

#include "base/suggest.h"
#include "base/text.h"

struct route_counts route_counts_of(const struct schema *schema)
{
    return (struct route_counts){
        .active_requests = schema_builtin(schema, "active_requests"),
        .queue_depth = schema_builtin(schema, "queue_depth"),
        .running_requests = schema_builtin(schema, "running_requests"),
    };
}

struct route_fleet *route_fleet_create(const struct ontology *ontology)
{
    struct route_fleet *fleet = MEMORY_NEW(struct route_fleet);
    fleet->ontology = ontology_clone(ontology);
    fleet->counts = route_counts_of(ontology_schema(ontology));
    return fleet;
}

void route_fleet_destroy(struct route_fleet *fleet)
{
    if (!fleet)
        return;
    ARRAY_EACH (model, &fleet->models)
        ARRAY_FREE(&(*model)->members);
    ARRAY_FREE(&fleet->models);
    map_free(&fleet->by_name);
    arena_free(&fleet->arena);
    ontology_destroy(fleet->ontology);
    free(fleet);
}

static struct route_model *find_or_add(struct route_fleet *fleet, const char *name)
{
    struct route_model *model = map_get(&fleet->by_name, slice_of(name));
    if (!model) {
        model = ARENA_NEW(&fleet->arena, struct route_model);
        model->name = arena_copy(&fleet->arena, slice_of(name));
        map_put(&fleet->by_name, slice_of(model->name), model);
        ARRAY_PUSH(&fleet->models, model);
    }
    return model;
}

void route_fleet_add_route(struct route_fleet *fleet, const char *name, const struct resreq *resreq)
{
    assert(fleet->route_count == fleet->models.count);
    find_or_add(fleet, name)->resreq = resreq;
    fleet->route_count = fleet->models.count;
}

/* An instance joins a name once, on the first terms offered. */
static void join(struct route_model *model, const struct route_instance *instance,
                 const char *rename)
{
    size_t count = model->members.count;
    if (!instance->healthy || (count && model->members.items[count - 1].row == instance->row))
        return;
    ARRAY_PUSH(&model->members,
               (struct route_member){instance->row, instance->active_at_scrape, rename});
}

void route_fleet_add_instance(struct route_fleet *fleet, const struct route_instance *instance)
{
    fleet->untried += !instance->tried;
    fleet->answered += instance->healthy || instance->model_count;
    for (size_t i = 0; i < instance->model_count; i++)
        join(find_or_add(fleet, instance->models[i]), instance, NULL);
    /* Engines list the base model first, and its adapters after it. One that lists nothing is sent
     * the route's own name. */
    const char *base = instance->model_count ? find_or_add(fleet, instance->models[0])->name : NULL;
    for (size_t i = 0; i < fleet->route_count; i++)
        join(fleet->models.items[i], instance, base);
}

const struct route_model *route_fleet_find(const struct route_fleet *fleet, struct slice name,
                                           struct error *error)
{
    const struct route_model *found = map_get(&fleet->by_name, name);
    if (found)
        return found;
    bool has_instances = ontology_count(fleet->ontology, ENTITY_INSTANCE) > 0;
    if (fleet->untried || (has_instances && !fleet->answered)) {
        error_fill(error, ERROR_UNAVAILABLE,
                   "no instance has answered yet for the model '%s'; try again shortly",
                   TEXT_SHOWN(name));
        return NULL;
    }
    error_fill(error, ERROR_NOT_FOUND, "no instance serves the model '%s'", TEXT_SHOWN(name));
    struct suggestion suggestion = {.word = name};
    ARRAY_EACH (model, &fleet->models)
        suggest_offer(&suggestion, (*model)->name);
    if (!suggest_append(&suggestion, error))
        error_append(error, has_instances ? "; GET /v1/models lists those that are served"
                                          : "; name a model server with --backend URL");
    return NULL;
}
