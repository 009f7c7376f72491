#include "route/fleet.h"

#include "route/policy.h"
#include "route/tier.h"

#include <assert.h>

#include "base/suggest.h"
#include "base/text.h"

#define KV_FULL_PCT 98

struct route_ids route_ids_of(const struct schema *schema)
{
#define ID(name) .name = schema_builtin(schema, #name)
    return (struct route_ids){
        ID(active_requests),
        ID(queue_depth),
        ID(running_requests),
        ID(kv_cache_usage_pct),
        ID(gpu_util),
        ID(lora_max),
        ID(lora_running),
        ID(lora_waiting),
        ID(prefill_speed),
        ID(kv_cache_tokens),
        ID(server_started_at),
        ID(steps_total),
        ID(prompt_tokens_total),
        ID(output_tokens_total),
        .scores = {schema_builtin(schema, "llm_score_code"),
                   schema_builtin(schema, "llm_score_math"),
                   schema_builtin(schema, "llm_score_general")},
        ID(input_price),
        ID(output_price),
        ID(context_tokens),
    };
#undef ID
}

static double number_of(const struct ontology *ontology, uint32_t row, resource_id resource)
{
    struct value value = ontology_get(ontology, (struct entity){ENTITY_INSTANCE, row}, resource);
    return value.type == VALUE_NUMERIC ? value.number : NAN;
}

double route_fleet_number(const struct route_fleet *fleet, uint32_t row, resource_id resource)
{
    return number_of(fleet->ontology, row, resource);
}

/* Unknown only if both are. */
static double add_known(double a, double b)
{
    return isnan(a) ? b : isnan(b) ? a : a + b;
}

struct router_news route_news_of(const struct ontology *ontology, const struct route_ids *ids,
                                 uint32_t row, bool healthy)
{
    double tokens = add_known(number_of(ontology, row, ids->prompt_tokens_total),
                              number_of(ontology, row, ids->output_tokens_total));
    return (struct router_news){
        .healthy = healthy,
        .prefill_tokens_per_second = number_of(ontology, row, ids->prefill_speed),
        .cache_tokens = number_of(ontology, row, ids->kv_cache_tokens),
        .requests = add_known(number_of(ontology, row, ids->queue_depth),
                              number_of(ontology, row, ids->running_requests)),
        .progress = add_known(tokens, number_of(ontology, row, ids->steps_total)),
        .started_at = number_of(ontology, row, ids->server_started_at),
    };
}

struct route_fleet *route_fleet_create(const struct ontology *ontology,
                                       const struct route_settings *settings)
{
    struct route_fleet *fleet = MEMORY_NEW(struct route_fleet);
    fleet->ontology = ontology_clone(ontology);
    fleet->settings = settings;
    fleet->ids = route_ids_of(ontology_schema(ontology));
    return fleet;
}

static void free_model(struct route_model *model)
{
    ARRAY_FREE(&model->members);
    ARRAY_FREE(&model->pools);
    if (model->prefillers)
        ARRAY_FREE(&model->prefillers->members);
}

void route_fleet_destroy(struct route_fleet *fleet)
{
    if (!fleet)
        return;
    ARRAY_EACH (model, &fleet->models)
        free_model(*model);
    free_model(&fleet->tiered);
    ARRAY_FREE(&fleet->models);
    ARRAY_FREE(&fleet->shared);
    map_free(&fleet->by_name);
    arena_free(&fleet->arena);
    ontology_destroy(fleet->ontology);
    free(fleet);
}

static struct route_model *find_or_add_anywhere(struct route_fleet *fleet, const char *name)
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

static struct route_model *find_or_add(struct route_fleet *fleet, const char *name)
{
    struct route_model *model = find_or_add_anywhere(fleet, name);
    model->is_local = true;
    return model;
}

void route_fleet_add_route(struct route_fleet *fleet, const char *name, const struct resreq *resreq)
{
    assert(fleet->route_count == fleet->models.count);
    find_or_add(fleet, name)->resreq = resreq;
    fleet->route_count = fleet->models.count;
}

void route_fleet_state_tiers(struct route_fleet *fleet)
{
    fleet->tiered.name = ROUTE_TIERED_MODEL;
    fleet->lists_tiered = true;
}

void route_fleet_use_handshake(struct route_fleet *fleet, enum route_handshake handshake)
{
    if (fleet->settings->handshake != ROUTE_HANDSHAKE_NONE)
        return;
    struct route_settings *own = ARENA_NEW(&fleet->arena, struct route_settings);
    *own = *fleet->settings;
    own->handshake = handshake;
    fleet->settings = own;
}

static bool is_tiered(struct route_fleet *fleet, uint32_t row)
{
    if (!fleet->lists_tiered && isnan(route_tier_mean_score(fleet, row)))
        return false;
    fleet->tiered.name = ROUTE_TIERED_MODEL;
    return true;
}

struct route_pool *route_fleet_add_pool(struct route_fleet *fleet, const struct route_pool *pool,
                                        const char *const *models, size_t model_count)
{
    struct route_pool *own = ARENA_NEW(&fleet->arena, struct route_pool);
    *own = *pool;
    fleet->has_sole_consumer |= pool->sole_consumer != NULL;
    if (!pool->model || pool->role == ROUTE_ROLE_PREFILL)
        return own;
    for (size_t i = 0; i < model_count; i++) {
        struct route_model *model = find_or_add(fleet, models[i]);
        if (!model->resreq)
            ARRAY_PUSH(&model->pools, own);
    }
    for (size_t i = 0; !pool->is_private && i < fleet->route_count; i++)
        ARRAY_PUSH(&fleet->models.items[i]->pools, own);
    if (!pool->is_private && is_tiered(fleet, pool->row))
        ARRAY_PUSH(&fleet->tiered.pools, own);
    return own;
}

static struct route_model *prefillers_of(struct route_fleet *fleet, struct route_model *model)
{
    if (!model->prefillers) {
        model->prefillers = ARENA_NEW(&fleet->arena, struct route_model);
        model->prefillers->name = model->name;
    }
    return model->prefillers;
}

/* An instance joins a name once, on the first terms offered. */
static void join(struct route_model *model, const struct route_instance *instance,
                 struct route_member member)
{
    size_t count = model->members.count;
    if (instance->healthy && (!count || model->members.items[count - 1].row != instance->row))
        ARRAY_PUSH(&model->members, member);
}

static struct route_member member_of(const struct route_fleet *fleet,
                                     const struct route_instance *instance)
{
    double waiting = number_of(fleet->ontology, instance->row, fleet->ids.queue_depth);
    double kv_usage_pct = number_of(fleet->ontology, instance->row, fleet->ids.kv_cache_usage_pct);
    struct route_member member = {
        .row = instance->row,
        .active_at_scrape = instance->active_at_scrape,
        .max_requests = instance->max_requests ? instance->max_requests : UINT32_MAX,
        .waiting = (float)waiting,
        .running = (float)number_of(fleet->ontology, instance->row, fleet->ids.running_requests),
        .kv_usage_pct = (float)kv_usage_pct,
        .is_tracked = instance->is_tracked,
        .pool = instance->pool,
        .is_saturated = waiting >= (double)fleet->settings->saturated_at ||
                        (waiting > 0 && kv_usage_pct >= KV_FULL_PCT),
    };
    /* The others' news and the scrape are of different moments. Whatever the engine shows beyond
     * our own requests is taken to be theirs first, so that nothing counts twice. */
    double beyond = add_known(member.waiting, member.running) - instance->active_at_scrape;
    if (beyond > 0)
        member.active_at_scrape += (uint32_t)fmin(beyond, instance->elsewhere.active);
    member.burden = route_burden_of(&member);
    member.burden.queue_bytes += (float)instance->elsewhere.queued_bytes;
    return member;
}

static void add_shared(struct route_fleet *fleet, const struct route_instance *instance)
{
    const char *name =
        ontology_name(fleet->ontology, (struct entity){ENTITY_INSTANCE, instance->row});
    while (fleet->shared.count < instance->row)
        ARRAY_PUSH(&fleet->shared, (struct route_shared){0});
    ARRAY_PUSH(&fleet->shared,
               (struct route_shared){instance->elsewhere, route_hash(0, slice_of(name))});
}

static void join_by_role(struct route_fleet *fleet, struct route_model *model,
                         const struct route_instance *instance, struct route_member member)
{
    member.prefillers = instance->role == ROUTE_ROLE_DECODE ? prefillers_of(fleet, model) : NULL;
    model->is_tracked |= instance->is_tracked;
    join(instance->role == ROUTE_ROLE_PREFILL ? prefillers_of(fleet, model) : model, instance,
         member);
}

/* One that lists nothing is sent a route's own name. */
static void join_route(struct route_fleet *fleet, struct route_model *route,
                       const struct route_instance *instance, struct route_member member)
{
    if (instance->role == ROUTE_ROLE_DECODE)
        member.prefillers =
            prefillers_of(fleet, member.rename ? find_or_add(fleet, member.rename) : route);
    route->is_tracked |= instance->is_tracked;
    if (instance->role != ROUTE_ROLE_PREFILL)
        join(route, instance, member);
}

/* It takes only the names that it lists, since what stands behind any other is not known. */
static void join_as_peer(struct route_fleet *fleet, const struct route_instance *instance,
                         struct route_member member)
{
    member.is_peer = true;
    for (size_t i = 0; i < instance->model_count; i++) {
        if (strcmp(instance->models[i], ROUTE_TIERED_MODEL) == 0)
            continue;
        struct route_model *model = find_or_add_anywhere(fleet, instance->models[i]);
        model->has_peers = true;
        join(model, instance, member);
    }
}

void route_fleet_add_instance(struct route_fleet *fleet, const struct route_instance *instance)
{
    struct route_pool *pool = instance->pool;
    fleet->instance_count += !pool;
    fleet->is_tracked |= instance->is_tracked;
    fleet->untried += !pool && !instance->tried;
    fleet->answered += !pool && (instance->healthy || instance->model_count);
    if ((fleet->neighbours = instance->elsewhere.gateways))
        add_shared(fleet, instance);
    /* Engines list the base model first, and its adapters after it. */
    struct route_member member = member_of(fleet, instance);
    if (instance->is_peer) {
        join_as_peer(fleet, instance, member);
        return;
    }
    bool is_public = !pool || !pool->is_private;
    for (size_t i = 0; is_public && i < instance->model_count; i++) {
        member.is_adapter = i > 0;
        join_by_role(fleet, find_or_add(fleet, instance->models[i]), instance, member);
    }
    member.is_adapter = false;
    if (instance->model_count)
        member.rename = arena_copy(&fleet->arena, slice_of(instance->models[0]));
    if (pool && pool->model) {
        pool->ready += instance->healthy;
        join_by_role(fleet, find_or_add(fleet, pool->model), instance, member);
    }
    for (size_t i = 0; is_public && i < fleet->route_count; i++)
        join_route(fleet, fleet->models.items[i], instance, member);
    if (is_public && is_tiered(fleet, instance->row))
        join_route(fleet, &fleet->tiered, instance, member);
}

const struct route_model *route_fleet_find(const struct route_fleet *fleet, struct slice name,
                                           struct error *error)
{
    const struct route_model *found = map_get(&fleet->by_name, name);
    if (found)
        return found;
    if (fleet->tiered.name && slice_is(name, fleet->tiered.name))
        return &fleet->tiered;
    bool has_instances = fleet->instance_count > 0;
    if (fleet->untried || (has_instances && !fleet->answered)) {
        error_fill(error, ERROR_UNAVAILABLE,
                   "no instance has answered yet for the model '%s'; try again shortly",
                   TEXT_SHOWN(name));
        return NULL;
    }
    error_fill(error, ERROR_NOT_FOUND, "no instance serves the model '%s'", TEXT_SHOWN(name));
    if (slice_is(name, ROUTE_TIERED_MODEL)) {
        error_append(error, "; give instances scores, such as llm_score_general, for it to go by");
        return NULL;
    }
    struct suggestion suggestion = {.word = name};
    ARRAY_EACH (model, &fleet->models)
        suggest_offer(&suggestion, (*model)->name);
    if (!suggest_append(&suggestion, error))
        error_append(error, has_instances || fleet->models.count
                                ? "; GET /v1/models lists those that are served"
                                : "; name a model server with --backend URL, or `tutti serve` one");
    return NULL;
}
