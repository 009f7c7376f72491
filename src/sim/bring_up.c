#include "sim/bring_up.h"

/* Hosts that are alike come in runs, so the last list is kept for the next host. */
struct maker {
    struct scheduler *scheduler;
    const struct config *config;
    resource_id ncpus, numa_nodes, threads_per_core;
    const struct blueprint *blueprint;
    struct blueprint_counts counts;
    layout_cpu_array cpus;
};

static struct maker make_maker(struct scheduler *scheduler, const struct config *config)
{
    return (struct maker){scheduler, config, schema_builtin(config->schema, "ncpus"),
                          schema_builtin(config->schema, "numa_nodes"),
                          schema_builtin(config->schema, "threads_per_core")};
}

static uint32_t count_of(const struct maker *maker, struct entity host, resource_id resource,
                         uint32_t otherwise)
{
    struct value value = ontology_get(maker->scheduler->fleet.ontology, host, resource);
    if (value.type != VALUE_NUMERIC || value.number < 1)
        return otherwise;
    return value.number < FLEET_MAX_CPU_INDEX ? (uint32_t)value.number : FLEET_MAX_CPU_INDEX;
}

static void bring_up(struct maker *maker, struct machine *machine, int64_t now_ms)
{
    const struct blueprint *blueprint = config_blueprint_of(maker->config, machine->entity);
    struct blueprint_counts counts = {count_of(maker, machine->entity, maker->ncpus, 0),
                                      count_of(maker, machine->entity, maker->numa_nodes, 1),
                                      count_of(maker, machine->entity, maker->threads_per_core, 1)};
    if (blueprint != maker->blueprint || memcmp(&counts, &maker->counts, sizeof(counts)) != 0)
        blueprint_list_cpus(blueprint, counts, &maker->cpus);
    maker->blueprint = blueprint;
    maker->counts = counts;
    scheduler_host_up(maker->scheduler, machine,
                      &(struct registration){"stated", maker->cpus.items, maker->cpus.count},
                      now_ms);
}

void bring_up_all(struct scheduler *scheduler, const struct config *config, int64_t now_ms)
{
    struct maker maker = make_maker(scheduler, config);
    for (uint32_t row = 0; row < ontology_count(config->ontology, ENTITY_HOST); row++) {
        const char *name = ontology_name(config->ontology, (struct entity){ENTITY_HOST, row});
        bring_up(&maker, fleet_add(&scheduler->fleet, slice_of(name), now_ms), now_ms);
    }
    ARRAY_FREE(&maker.cpus);
}

void bring_up_host(struct scheduler *scheduler, const struct config *config,
                   struct machine *machine, int64_t now_ms)
{
    struct maker maker = make_maker(scheduler, config);
    bring_up(&maker, machine, now_ms);
    ARRAY_FREE(&maker.cpus);
}
