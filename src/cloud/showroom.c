#include "cloud/showroom.h"

#include <stdio.h>

#include "base/units.h"
#include "schedule/steps.h"

enum {
    MOST_NEW = 1024 /* for one job */
};

void showroom_open(struct showroom *showroom, struct estate *estate)
{
    const struct scheduler *real = estate->scheduler;
    *showroom = (struct showroom){ontology_create(ontology_schema(real->fleet.ontology))};
    scheduler_init(&showroom->scheduler, showroom->ontology, real->governance);
    scheduler_advance(&showroom->scheduler, estate->now_ms);
    ARRAY_EACH (provider, &estate->settings->providers) {
        ARRAY_EACH (template, &provider->templates) {
            struct offer *offer = estate_offer(estate, provider->name, template->id);
            struct model model = {provider, template, offer, offer_size(offer, template)};
            if (model.size.cpus && model.size.mem_bytes)
                ARRAY_PUSH(&showroom->models, model);
        }
    }
}

void showroom_close(struct showroom *showroom)
{
    while (showroom->taken.count) {
        struct choice *choice = showroom->taken.items[--showroom->taken.count];
        choice_withdraw(choice);
        choice_free(choice);
        free(choice);
    }
    ARRAY_FREE(&showroom->taken);
    ARRAY_EACH (model, &showroom->models)
        ARRAY_FREE(&model->hosts);
    ARRAY_FREE(&showroom->models);
    scheduler_free(&showroom->scheduler);
    ontology_destroy(showroom->ontology);
}

static void pin(struct ontology *ontology, struct entity entity, const char *name,
                struct value value)
{
    ontology_pin(ontology, entity, schema_builtin(ontology_schema(ontology), name), value);
}

static void pin_values(struct ontology *ontology, struct entity entity,
                       const struct cloud_template *template)
{
    ARRAY_EACH (each, &template->values) {
        bool is_of_device =
            schema_resource(ontology_schema(ontology), each->resource)->kind == ENTITY_DEVICE;
        if (is_of_device == (entity.kind == ENTITY_DEVICE))
            ontology_pin(ontology, entity, each->resource, each->value);
    }
}

static void add_host(struct showroom *showroom, struct model *model)
{
    struct ontology *ontology = showroom->ontology;
    struct scheduler *scheduler = &showroom->scheduler;
    char name[32];
    snprintf(name, sizeof(name), "model %u", ontology_count(ontology, ENTITY_HOST));
    struct machine *machine = fleet_add(&scheduler->fleet, slice_of(name), scheduler->now_ms);
    struct value mem_mib = value_number((double)model->size.mem_bytes / (double)UNITS_MIB);
    pin(ontology, machine->entity, "ncpus", value_number((double)model->size.cpus));
    pin(ontology, machine->entity, "maxmem", mem_mib);
    pin(ontology, machine->entity, "mem", mem_mib);
    pin_values(ontology, machine->entity, model->template);
    for (int index = 0; index < model->size.gpus; index++) {
        snprintf(name, sizeof(name), "gpu%d", index);
        struct entity gpu = ontology_add_device(ontology, machine->entity, slice_of(name));
        pin(ontology, gpu, "device_type", value_string("gpu")); /* which makes it present */
        pin_values(ontology, gpu, model->template);
    }
    layout_cpu_array cpus = {0};
    for (uint32_t index = 0; index < model->size.cpus; index++)
        ARRAY_PUSH(&cpus, (struct layout_cpu){index, .core = index});
    scheduler_host_up(scheduler, machine, &(struct registration){"model", cpus.items, cpus.count},
                      scheduler->now_ms);
    ARRAY_FREE(&cpus);
    ARRAY_PUSH(&model->hosts, machine);
}

static void have_hosts(struct showroom *showroom, struct model *model, size_t count)
{
    while (model->hosts.count < count)
        add_host(showroom, model);
}

void showroom_stock(struct showroom *showroom, struct model *model, uint64_t purse)
{
    have_hosts(showroom, model, ++model->stock);
    model->hosts.items[model->stock - 1]->purse = model->template->own_hosts.count ? 0 : purse;
    showroom->scheduler.lines.generation += purse != 0;
}

static void list_lots(const struct showroom *showroom, uint32_t group, const struct model *model,
                      size_t more, lot_array *lots)
{
    lots->count = 0;
    ARRAY_EACH (each, &showroom->models) {
        for (size_t i = 0; i < each->stock + (each == model ? more : 0); i++) {
            ARRAY_EACH (lot, &each->hosts.items[i]->lots) {
                if ((*lot)->group == group)
                    ARRAY_PUSH(lots, *lot);
            }
        }
    }
}

static bool choose(struct showroom *showroom, const struct job *job, struct model *model,
                   size_t more, struct fitting *fitting)
{
    struct scheduler *scheduler = &showroom->scheduler;
    if (model)
        have_hosts(showroom, model, model->stock + more);
    scheduler_read_hosts(scheduler);
    const struct shape *shape = scheduler_shape(scheduler, job, false);
    struct search search = {&scheduler->fleet, &shape->demand, HORIZON_EVER,
                            .traits = &job->allocation.traits};
    lot_array lots = {0};
    bool has_room = false;
    *fitting = (struct fitting){.new_count = more};
    for (size_t i = 0; !has_room && i < shape->prospects.count; i++) {
        fitting->group = shape->prospects.items[i].group;
        list_lots(showroom, fitting->group, model, more, &lots);
        showroom->looks += lots.count;
        has_room = place_choose(&search, &lots, &fitting->choice);
    }
    ARRAY_FREE(&lots);
    return has_room;
}

static bool would_do(struct showroom *showroom, const struct job *job, struct model *model,
                     size_t more)
{
    struct fitting fitting;
    bool would = choose(showroom, job, model, more, &fitting);
    choice_free(&fitting.choice);
    return would;
}

/* No member needs more than a host, so there is an answer below their number, or none. */
bool showroom_fit(struct showroom *showroom, const struct job *job, struct model *model,
                  struct fitting *fitting)
{
    size_t least = model ? 1 : 0, most = model ? (size_t)request_least_members(&job->request) : 0;
    most = most < MOST_NEW ? most : MOST_NEW;
    if (most > least && !would_do(showroom, job, model, most))
        least = most;
    while (least < most) {
        size_t middle = (least + most) / 2;
        if (would_do(showroom, job, model, middle))
            most = middle;
        else
            least = middle + 1;
    }
    return choose(showroom, job, model, least, fitting);
}

void showroom_take(struct showroom *showroom, const struct job *job, struct model *model,
                   struct fitting *fitting)
{
    struct choice *choice = MEMORY_NEW(struct choice);
    *choice = fitting->choice;
    fitting->choice = (struct choice){0};
    choice_draft(choice);
    ARRAY_PUSH(&showroom->taken, choice);
    for (size_t i = 0; model && i < fitting->new_count; i++)
        showroom_stock(showroom, model, job->allocation.consumer->purse);
}

struct assets showroom_capacity(const struct showroom *showroom, uint32_t group,
                                const struct model *model, size_t more)
{
    struct assets sum = {0};
    lot_array lots = {0};
    list_lots(showroom, group, model, more, &lots);
    ARRAY_EACH (lot, &lots)
        assets_add(&sum, &(*lot)->capacity, 1);
    ARRAY_FREE(&lots);
    return sum;
}
