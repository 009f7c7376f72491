#include "place/fleet.h"

#include <assert.h>

void fleet_init(struct fleet *fleet, struct ontology *ontology, const struct governance *governance)
{
    const struct schema *schema = ontology_schema(ontology);
    *fleet = (struct fleet){.ontology = ontology};
    fleet->ids.maxmem = schema_builtin(schema, "maxmem");
    fleet->ids.device_type = schema_builtin(schema, "device_type");
    fleet->ids.device_index = schema_builtin(schema, "device_index");
    fleet->ids.gpu_mem_total = schema_builtin(schema, "gpu_mem_total");
    fleet->ids.gpu_healthy = schema_builtin(schema, "gpu_healthy");
    fleet->ids.gpu_processes = schema_builtin(schema, "gpu_processes");
    fleet->ids.gpu_util = schema_builtin(schema, "gpu_util");
    fleet_regroup(fleet, governance);
}

static void free_pools(struct fleet *fleet)
{
    for (size_t group = 0; fleet->pools && group < fleet->governance->groups.count; group++) {
        struct pool *pool = &fleet->pools[group];
        ARRAY_EACH (lot, &pool->lots) {
            assert(!(*lot)->grants.count && list_is_empty(&(*lot)->earmarks));
            (*lot)->machine->lots.count = 0;
            ARRAY_FREE(&(*lot)->grants);
            free(*lot);
        }
        ARRAY_FREE(&pool->lots);
        ARRAY_FREE(&pool->open[0]);
        ARRAY_FREE(&pool->open[1]);
    }
    free(fleet->pools);
}

void fleet_free(struct fleet *fleet)
{
    free_pools(fleet);
    ARRAY_EACH (slot, &fleet->machines) {
        struct machine *machine = *slot;
        if (!machine)
            continue;
        free(machine->name);
        free(machine->boot_id);
        ARRAY_FREE(&machine->cpus);
        ARRAY_FREE(&machine->bound_cpus);
        ARRAY_FREE(&machine->gpus);
        ARRAY_FREE(&machine->lots);
        free(machine);
    }
    ARRAY_FREE(&fleet->machines);
    ARRAY_FREE(&fleet->stale);
}

void fleet_regroup(struct fleet *fleet, const struct governance *governance)
{
    free_pools(fleet);
    fleet->governance = governance;
    fleet->pools = memory_zeroed(governance->groups.count, sizeof(*fleet->pools));
    ARRAY_EACH (machine, &fleet->machines) {
        if (*machine)
            fleet_touch(fleet, *machine);
    }
}

struct machine *fleet_add(struct fleet *fleet, struct slice name, int64_t now_ms)
{
    struct entity host = ontology_add_host(fleet->ontology, name);
    while (fleet->machines.count <= host.row)
        ARRAY_PUSH(&fleet->machines, NULL);
    struct machine **slot = &fleet->machines.items[host.row];
    if (!*slot) {
        *slot = MEMORY_NEW(struct machine);
        **slot =
            (struct machine){.entity = host, .name = slice_copy(name), .down_since_ms = now_ms};
    }
    return *slot;
}

struct machine *fleet_machine(const struct fleet *fleet, uint32_t row)
{
    return row < fleet->machines.count ? fleet->machines.items[row] : NULL;
}

void fleet_touch(struct fleet *fleet, struct machine *machine)
{
    if (!machine->is_stale)
        ARRAY_PUSH(&fleet->stale, machine);
    machine->is_stale = true;
}

struct lot *fleet_lot(struct fleet *fleet, struct machine *machine, uint32_t group)
{
    ARRAY_EACH (lot, &machine->lots) {
        if ((*lot)->group == group)
            return *lot;
    }
    struct lot *lot = MEMORY_NEW(struct lot);
    *lot = (struct lot){.machine = machine, .group = group};
    list_init(&lot->earmarks);
    ARRAY_PUSH(&machine->lots, lot);
    ARRAY_PUSH(&fleet->pools[group].lots, lot);
    return lot;
}

bool machine_is_in(const struct machine *machine, uint32_t group)
{
    ARRAY_EACH (lot, &machine->lots) {
        if ((*lot)->group == group)
            return assets_present(&(*lot)->capacity);
    }
    return false;
}

struct machine_gpu *machine_gpu(struct machine *machine, uint32_t index)
{
    while (machine->gpus.count <= index)
        ARRAY_PUSH(&machine->gpus, (struct machine_gpu){0});
    return &machine->gpus.items[index];
}

bool machine_cpu_is_bound(const struct machine *machine, uint32_t index)
{
    return index < machine->bound_cpus.count && machine->bound_cpus.items[index];
}

void pool_reopen(struct pool *pool, struct lot *lot)
{
    const struct assets *used = &lot->used[TENSE_PLANNED];
    if (!lot->machine->up || used->of[ASSET_CPU] >= lot->capacity.of[ASSET_CPU])
        return;
    ARRAY_PUSH(&pool->open[0], lot);
    if (used->of[ASSET_GPU] < lot->capacity.of[ASSET_GPU])
        ARRAY_PUSH(&pool->open[1], lot);
}

void fleet_survey(struct fleet *fleet)
{
    for (size_t group = 0; group < fleet->governance->groups.count; group++) {
        struct pool *pool = &fleet->pools[group];
        pool->capacity = pool->lasting = pool->nominal = (struct assets){0};
        pool->open[0].count = pool->open[1].count = 0;
        ARRAY_EACH (each, &pool->lots) {
            struct lot *lot = *each;
            const struct machine *machine = lot->machine;
            if (machine->is_lost)
                continue;
            /* Work may be where its group has nothing, as before its host is heard from. */
            ASSET_EACH (asset) {
                int64_t all = lot->capacity.of[asset];
                int64_t used = lot->used[TENSE_PRESENT].of[asset];
                int64_t usable = all - (asset == ASSET_GPU ? 1000 * lot->absent_gpus : 0);
                pool->lasting.of[asset] += machine->up ? usable : 0;
                pool->nominal.of[asset] += all > used ? all : used;
                pool->capacity.of[asset] += machine->up && usable > used ? usable : used;
            }
            pool_reopen(pool, lot);
        }
    }
}
