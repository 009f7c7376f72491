/* Reads a host's hardware from its values, and divides it among the groups. */
#include "base/units.h"
#include "place/domains.h"
#include "place/links.h"
#include "place/mig.h"

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t bytes_of(const struct fleet *fleet, struct entity entity, resource_id mib)
{
    struct value value = ontology_get(fleet->ontology, entity, mib);
    bool sane = value.type == VALUE_NUMERIC && value.number > 0 && value.number < 0x1p32;
    return sane ? (int64_t)(value.number * (double)UNITS_MIB) : 0;
}

static float number_of(const struct fleet *fleet, struct entity entity, resource_id id)
{
    struct value value = ontology_get(fleet->ontology, entity, id);
    return value.type == VALUE_NUMERIC && fabs(value.number) < 1e30 ? (float)value.number : NAN;
}

/* A cap of zero is one that nothing fits under. */
static float cap_of(const struct fleet *fleet, const struct machine *machine, resource_id id)
{
    float watts = number_of(fleet, machine->entity, id);
    return isnan(watts) ? 0 : fmaxf(watts, 1e-3F);
}

static int32_t node_of(const struct fleet *fleet, const struct machine *machine,
                       struct entity device)
{
    if (machine->plan->is_detailed && machine->plan->unit_count[LEVEL_NODE] == 1)
        return 0;
    float number = number_of(fleet, device, fleet->ids.device_numa_node);
    return number >= 0 && number < 0x1p24 ? floorplan_node(machine->plan, (int64_t)number) : -1;
}

static bool is_critical(const struct fleet *fleet, struct entity entity, resource_id id)
{
    struct value boundary = ontology_get(fleet->ontology, entity, id);
    return boundary.type == VALUE_STRING &&
           (!strcmp(boundary.string, "critical") || !strcmp(boundary.string, "halt"));
}

/* Returns when it can be told whose a process on it is, if that is only a matter of time. */
static int64_t read_gpu(const struct fleet *fleet, struct machine *machine, struct entity device,
                        int64_t now_ms)
{
    const struct ontology *ontology = fleet->ontology;
    struct value type = ontology_get(ontology, device, fleet->ids.device_type);
    struct value index = ontology_get(ontology, device, fleet->ids.device_index);
    if (!ontology_is_present(ontology, device) || type.type != VALUE_STRING ||
        strcmp(type.string, "gpu") != 0 || index.type != VALUE_NUMERIC || index.number < 0 ||
        index.number >= FLEET_MAX_GPU_INDEX)
        return INT64_MAX;
    struct value processes = ontology_get(ontology, device, fleet->ids.gpu_processes);
    struct machine_gpu *gpu = machine_gpu(machine, (uint32_t)index.number);
    const struct gpu_share *used = &gpu->used[TENSE_PRESENT];
    bool is_busy = processes.type == VALUE_NUMERIC && processes.number > 0;
    bool is_ours = used->milli || used->mem_bytes;
    bool may_linger = machine_gpu_may_linger(gpu, now_ms);
    gpu->entity = device;
    gpu->exists = true;
    gpu->is_missing = false;
    gpu->mem_bytes = bytes_of(fleet, device, fleet->ids.gpu_mem_total);
    gpu->node = node_of(fleet, machine, device);
    gpu->power_limit_w = number_of(fleet, device, fleet->ids.gpu_power_limit);
    gpu->link_bandwidth = number_of(fleet, device, fleet->ids.gpu_link_bandwidth);
    gpu->is_foreign = is_busy && !is_ours && !may_linger;
    gpu->is_busy = is_busy;
    gpu->is_short_of_memory = is_critical(fleet, device, fleet->ids.gpu_mem_boundary);
    return is_busy && !is_ours && may_linger ? gpu->left_at_ms + FLEET_LINGER_MS : INT64_MAX;
}

static void read_abilities(const struct fleet *fleet, struct machine *machine)
{
    machine->is_short_of_memory =
        !machine->node && is_critical(fleet, machine->entity, fleet->ids.mem_boundary);
    machine->runs_images =
        ontology_has(fleet->ontology, machine->entity, fleet->ids.container_runtime);
    machine->runs_conda = ontology_get(fleet->ontology, machine->entity, fleet->ids.conda).boolean;
}

/* The GPUs that it has withheld are taken from those that have none of our work. */
static void read_node_gpus(struct machine *machine)
{
    int64_t withheld = (machine->node->withheld.of[ASSET_GPU] + 999) / 1000;
    int64_t count = machine->node->allocatable.of[ASSET_GPU] / 1000;
    for (int64_t index = (int64_t)machine->gpus.count - 1; index >= 0; index--) {
        struct machine_gpu *gpu = &machine->gpus.items[index];
        gpu->exists = index < count && !gpu->is_missing;
        gpu->is_missing = false;
        gpu->is_busy = machine->node->withheld.of[ASSET_GPU] > 0;
        gpu->is_foreign = gpu->exists && withheld > 0 && !gpu->used[TENSE_PRESENT].milli;
        withheld -= gpu->is_foreign;
    }
}

/* Its CPUs and its memory. */
static struct assets size_of(const struct fleet *fleet, const struct machine *machine)
{
    if (!machine->node) {
        int64_t bytes = bytes_of(fleet, machine->entity, fleet->ids.maxmem);
        return (struct assets){{[ASSET_CPU] = 1000 * (int64_t)machine->plan->count,
                                [ASSET_MEM] = bytes ? bytes : machine->capacity.of[ASSET_MEM]}};
    }
    struct assets size = machine->node->allocatable;
    ASSET_EACH (asset)
        size.of[asset] -= least(size.of[asset], machine->node->withheld.of[asset]);
    return size;
}

int64_t fleet_read(struct fleet *fleet, struct machine *machine, int64_t now_ms)
{
    int64_t again_at_ms = INT64_MAX;
    if (!machine->up)
        return again_at_ms;
    size_t count;
    const uint32_t *rows = ontology_devices_of(fleet->ontology, machine->entity, &count);
    ARRAY_EACH (gpu, &machine->gpus)
        gpu->is_missing = true;
    for (size_t i = 0; i < count; i++)
        again_at_ms = least(
            again_at_ms, read_gpu(fleet, machine, (struct entity){ENTITY_DEVICE, rows[i]}, now_ms));
    again_at_ms = least(again_at_ms, mig_read(fleet, machine, now_ms));
    if (machine->node)
        read_node_gpus(machine);
    if (machine->is_restated)
        links_read(fleet, machine);
    read_abilities(fleet, machine);
    machine->power_cap_w = cap_of(fleet, machine, fleet->ids.power_cap);
    machine->rack_power_cap_w = cap_of(fleet, machine, fleet->ids.rack_power_cap);
    fleet->has_rack_caps |= machine->rack_power_cap_w > 0;
    struct assets *capacity = &machine->capacity;
    capacity->of[ASSET_GPU] = 0;
    ARRAY_EACH (gpu, &machine->gpus)
        capacity->of[ASSET_GPU] += gpu->exists ? 1000 : 0;
    struct assets size = size_of(fleet, machine);
    capacity->of[ASSET_CPU] = size.of[ASSET_CPU];
    fleet->mem_bytes -= capacity->of[ASSET_MEM];
    capacity->of[ASSET_MEM] = least(size.of[ASSET_MEM], ASSETS_MOST - fleet->mem_bytes);
    fleet->mem_bytes += capacity->of[ASSET_MEM];
    return again_at_ms;
}

/* What is not stated goes in proportion to the GPUs, or else to the largest part that is. */
static struct assets part_of(const struct group *group, const struct assets *whole,
                             const struct assets *left)
{
    struct assets part = {0};
    int64_t numerator = 1, denominator = 1;
    unsigned stated = 0;
    ASSET_EACH (asset) {
        const struct amount *amount = amounts_find(&group->per_host, asset);
        if (!amount)
            continue;
        int64_t taken = least(amount_of(amount, whole->of[asset]), left->of[asset]);
        part.of[asset] = taken -= asset == ASSET_GPU ? taken % 1000 : 0;
        if (!stated || (!part.of[ASSET_GPU] &&
                        (__int128)taken * denominator > (__int128)numerator * whole->of[asset])) {
            numerator = taken;
            denominator = whole->of[asset] ? whole->of[asset] : 1;
        }
        stated |= ASSET_BIT(asset);
    }
    ASSET_EACH (asset) {
        int64_t taken =
            least((int64_t)((__int128)whole->of[asset] * numerator / denominator), left->of[asset]);
        if (!(stated & ASSET_BIT(asset)))
            part.of[asset] = taken - (asset == ASSET_GPU ? taken % 1000 : 0);
    }
    return part;
}

/* Gives the lot its part, with GPUs from `first_gpu` on. */
static void fill_lot(struct lot *lot, const struct assets *part, uint32_t first_gpu)
{
    lot->capacity = *part;
    lot->first_gpu = lot->end_gpu = first_gpu;
    for (int64_t left = part->of[ASSET_GPU]; left > 0; lot->end_gpu++) {
        const struct machine_gpu *gpu = &lot->machine->gpus.items[lot->end_gpu];
        if (!gpu->exists)
            continue;
        left -= 1000;
        lot->capacity.of[ASSET_GPU] -= gpu->is_broken ? 1000 : 0;
        lot->absent_gpus += !gpu->is_broken && !gpu->is_drained && !machine_gpu_is_usable(gpu);
    }
}

static void carve(struct fleet *fleet, struct machine *machine)
{
    ARRAY_EACH (lot, &machine->lots) {
        (*lot)->capacity = (struct assets){0};
        (*lot)->first_gpu = (*lot)->end_gpu = (*lot)->absent_gpus = 0;
    }
    struct resreq_subject host = {fleet->ontology, machine->entity};
    struct assets left = machine->capacity;
    uint32_t next_gpu = 0;
    for (uint32_t i = 0; i < fleet->governance->groups.count && assets_present(&left); i++) {
        const struct group *group = &fleet->governance->groups.items[i];
        if (group->select && !resreq_selects(group->select, &host))
            continue;
        struct assets part = part_of(group, &machine->capacity, &left);
        if (!assets_present(&part))
            continue;
        struct lot *lot = fleet_lot(fleet, machine, i);
        fill_lot(lot, &part, next_gpu);
        next_gpu = lot->end_gpu;
        assets_add(&left, &part, -1);
    }
}

/* A silent host's values are gone, so its lots stay as they are, if it still has any. */
void fleet_divide(struct fleet *fleet, struct machine *machine)
{
    if (machine->up || !machine->lots.count || !machine->plan)
        carve(fleet, machine);
    ARRAY_EACH (lot, &machine->lots)
        lot_touch(*lot);
    domains_review(fleet, machine);
}
