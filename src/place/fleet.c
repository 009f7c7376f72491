#include "place/fleet.h"

#include <assert.h>

#include "place/domains.h"
#include "place/packer.h"

#define FIND(name) (fleet->ids.name = schema_builtin(schema, #name))

static void find_ids(struct fleet *fleet, const struct schema *schema)
{
    FIND(maxmem);
    FIND(mem);
    FIND(device_type);
    FIND(device_index);
    FIND(gpu_mem_total);
    FIND(gpu_healthy);
    FIND(gpu_processes);
    FIND(gpu_util);
    FIND(gpu_model);
    FIND(gpu_vendor);
    FIND(gpu_power_limit);
    FIND(gpu_temperature);
    FIND(gpu_links);
    FIND(gpu_link_bandwidth);
    FIND(device_numa_node);
    FIND(nvlink_domain);
    FIND(power_cap);
    FIND(rack_power_cap);
    FIND(cost_per_hour);
    FIND(datasets);
    FIND(disk_type);
    FIND(inlet_temperature);
    FIND(gpu_throttled);
    FIND(type);
    FIND(model);
    FIND(cpu_pressure);
    FIND(mem_pressure);
    FIND(io_pressure);
    FIND(mem_boundary);
    FIND(container_runtime);
    FIND(conda);
    FIND(gpu_fault);
    FIND(gpu_fatal_xid);
    FIND(host_state);
    FIND(device_state);
    FIND(drain_reason);
    FIND(gpu_mem_boundary);
    FIND(gpu_mig_mode);
    FIND(gpu_mig_profile);
    FIND(gpu_mig_profiles);
    FIND(gpu_mig_busy);
    FIND(gpu_mig_available);
    FIND(gpu_mig_repartition);
    for (enum reach reach = 0; reach < REACH_ANYWHERE; reach++)
        fleet->ids.reaches[reach] = schema_builtin(schema, reach ? reach_name(reach) : "hname");
}

void fleet_init(struct fleet *fleet, struct ontology *ontology, const struct governance *governance)
{
    const struct schema *schema = ontology_schema(ontology);
    *fleet = (struct fleet){.ontology = ontology, .eases_at_ms = INT64_MAX};
    find_ids(fleet, schema);
    fleet->bearings = memory_zeroed(schema_count(schema), sizeof(*fleet->bearings));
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
            ARRAY_FREE(&(*lot)->drafts);
            free(*lot);
        }
        ARRAY_FREE(&pool->lots);
        ARRAY_FREE(&pool->open[0]);
        ARRAY_FREE(&pool->open[1]);
        ARRAY_FREE(&pool->dirty);
        packer_destroy(pool->packer);
    }
    free(fleet->pools);
}

void fleet_make_node(struct machine *machine, struct slice cluster)
{
    machine->node = MEMORY_NEW(struct cluster_node);
    *machine->node =
        (struct cluster_node){slice_copy(cluster), node_realm(cluster), .is_unseen = true};
}

static void drop_node(struct machine *machine)
{
    if (machine->node)
        free(machine->node->cluster);
    free(machine->node);
    machine->node = NULL;
}

void fleet_free(struct fleet *fleet)
{
    free_pools(fleet);
    ARRAY_EACH (slot, &fleet->machines) {
        struct machine *machine = *slot;
        if (!machine)
            continue;
        drop_node(machine);
        free(machine->name);
        free(machine->boot_id);
        free(machine->paths);
        ARRAY_EACH (drain, &machine->drains)
            free(drain->reason);
        ARRAY_FREE(&machine->drains);
        ARRAY_FREE(&machine->strays);
        ARRAY_FREE(&machine->bound_cpus);
        ARRAY_EACH (gpu, &machine->gpus)
            free(gpu->mig);
        ARRAY_FREE(&machine->gpus);
        ARRAY_FREE(&machine->lots);
        free(machine);
    }
    ARRAY_FREE(&fleet->machines);
    ARRAY_FREE(&fleet->stale);
    ARRAY_FREE(&fleet->kept_domains);
    MAP_EACH (entry, &fleet->sole_users)
        free(entry->value);
    map_free(&fleet->sole_users);
    free(fleet->bearings);
    floorplans_free(&fleet->floorplans);
    domains_free(fleet);
}

/* The dynamic values that stir are those that a reading looks at, and that health rules do. */
static void take_bearings(struct fleet *fleet)
{
    const struct schema *schema = ontology_schema(fleet->ontology);
    const resource_id read[] = {
        fleet->ids.gpu_processes,    fleet->ids.gpu_power_limit,  fleet->ids.gpu_healthy,
        fleet->ids.gpu_fault,        fleet->ids.gpu_fatal_xid,    fleet->ids.mem_boundary,
        fleet->ids.device_numa_node, fleet->ids.gpu_mem_total,    fleet->ids.gpu_link_bandwidth,
        fleet->ids.maxmem,           fleet->ids.gpu_mem_boundary, fleet->ids.gpu_mig_mode,
        fleet->ids.gpu_mig_busy};
    for (resource_id id = 0; id < schema_count(schema); id++)
        fleet->bearings[id] =
            schema_resource(schema, id)->interval_ms ? BEARING_NONE : BEARING_RESTATES;
    for (size_t i = 0; i < COUNT_OF(read); i++)
        fleet_mind(fleet, read[i]);
    ARRAY_EACH (domains, &fleet->domains)
        fleet_mind(fleet, (*domains)->resource);
    ARRAY_EACH (rule, &fleet->governance->health_rules) {
        size_t count;
        const resource_id *ids = resreq_resources(rule->select, &count);
        for (size_t i = 0; i < count; i++)
            fleet_mind(fleet, ids[i]);
    }
}

void fleet_regroup(struct fleet *fleet, const struct governance *governance)
{
    ARRAY_EACH (domains, &fleet->domains)
        (*domains)->is_stale = true; /* their clashes go by the pools' entries, which start anew */
    free_pools(fleet);
    fleet->governance = governance;
    take_bearings(fleet);
    fleet->pools = memory_zeroed(governance->groups.count, sizeof(*fleet->pools));
    for (size_t group = 0; group < governance->groups.count; group++)
        fleet->pools[group].packer = packer_create();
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
        **slot = (struct machine){.entity = host,
                                  .name = slice_copy(name),
                                  .down_since_ms = now_ms,
                                  .review_at_ms = INT64_MAX};
        domains_review(fleet, *slot);
    }
    return *slot;
}

struct machine *fleet_machine(const struct fleet *fleet, uint32_t row)
{
    return row < fleet->machines.count ? fleet->machines.items[row] : NULL;
}

void fleet_stir(struct fleet *fleet, struct machine *machine)
{
    if (!machine->is_stale)
        ARRAY_PUSH(&fleet->stale, machine);
    machine->is_stale = true;
}

void fleet_stir_all(struct fleet *fleet)
{
    ARRAY_EACH (machine, &fleet->machines) {
        if (*machine)
            fleet_stir(fleet, *machine);
    }
}

void fleet_touch(struct fleet *fleet, struct machine *machine)
{
    fleet_stir(fleet, machine);
    machine->is_restated = true;
    ARRAY_EACH (lot, &machine->lots)
        lot_touch(*lot);
}

void fleet_forget(struct fleet *fleet, struct machine *machine)
{
    fleet->mem_bytes -= machine->capacity.of[ASSET_MEM];
    machine->capacity = (struct assets){0};
    machine->plan = NULL;
    ARRAY_EACH (gpu, &machine->gpus)
        gpu->exists = false;
    free(machine->boot_id);
    machine->boot_id = NULL;
    drop_node(machine);
    fleet_touch(fleet, machine);
}

const char *fleet_user(const struct fleet *fleet, const char *account)
{
    static const char stranger[] = "";
    if (!account || !fleet->sole_users.count)
        return NULL;
    const char *known = map_get(&fleet->sole_users, slice_of(account));
    return known ? known : stranger;
}

struct lot *fleet_lot(struct fleet *fleet, struct machine *machine, uint32_t group)
{
    ARRAY_EACH (lot, &machine->lots) {
        if ((*lot)->group == group)
            return *lot;
    }
    struct lot *lot = MEMORY_NEW(struct lot);
    struct pool *pool = &fleet->pools[group];
    *lot = (struct lot){.machine = machine, .group = group, .pool = pool};
    lot->slot = (uint32_t)pool->lots.count;
    lot_touch(lot);
    list_init(&lot->earmarks);
    ARRAY_PUSH(&machine->lots, lot);
    ARRAY_PUSH(&pool->lots, lot);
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
        ARRAY_PUSH(&machine->gpus, (struct machine_gpu){.node = -1});
    return &machine->gpus.items[index];
}

bool machine_cpu_is_bound(const struct machine *machine, uint32_t index)
{
    return index < machine->bound_cpus.count && machine->bound_cpus.items[index];
}
