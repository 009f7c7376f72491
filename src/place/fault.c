/* Puts into words what keeps a member off a host. */
#include <inttypes.h>

#include "base/units.h"
#include "place/explain.h"
#include "place/filter.h"
#include "place/rival.h"

enum {
    MOST_VALUES_TOLD = 8
};

static const struct resource *resource_of(const struct search *search, resource_id id)
{
    return schema_resource(ontology_schema(search->fleet->ontology), id);
}

/* What asked for the NUMA nodes, or the whole units, that a host lacks; or NULL. */
static const char *seating_field(const struct needs *needs, struct fault fault)
{
    const struct spec *spec = needs->spec;
    if (fault.cause == CAUSE_NUMA)
        return spec->hardware.numa_policy ? "numa.policy" : "its resReq's affinity";
    return spec->security.noise_mitigation       ? "isolation.noisy_neighbor_mitigation"
           : needs->seating.count                ? "its resReq's affinity"
           : spec->security.guards_side_channels ? "isolation.side_channel_protection"
           : spec->security.isolation == ISOLATION_DEDICATED_CPU ? "isolation.level dedicated_cpu"
           : spec->policy.class == CLASS_LATENCY_CRITICAL        ? "class latency_critical"
                                                                 : NULL;
}

void fault_name(const struct search *search, struct fault fault, struct buffer *out)
{
    static const char *const names[] = {
        [CAUSE_AWAY] = "not where it is swapped out",
        [CAUSE_OBSERVING] = "only observed",
        [CAUSE_DOWN] = "down",
        [CAUSE_USER] = "only for another user's jobs",
        [CAUSE_PURSE] = "rented on another budget",
        [CAUSE_IMAGE] = "without a container_runtime",
        [CAUSE_CONDA] = "without conda",
        [CAUSE_DRAINED] = "drained",
        [CAUSE_MEM_BOUNDARY] = "low on free memory (mem_boundary)",
        [CAUSE_RESREQ] = "outside the resReq",
        [CAUSE_TEST] = "ruled out by ",
        [CAUSE_GPU_TYPE] = "ruled out by accelerator.type",
        [CAUSE_GPU_MIG] = "ruled out by accelerator.mig",
        [CAUSE_GPU_BOUNDARY] = "low on free GPU memory (gpu_mem_boundary)",
        [CAUSE_GPU_MEM] = "ruled out by accelerator.memory",
        [CAUSE_GPU_BURST] = "ruled out by accelerator.burst",
        [CAUSE_GPU_POWER] = "ruled out by objective.power_consumption",
        [CAUSE_BUDGET] = "ruled out by budget.max_cost_per_hour",
        [CAUSE_PARTNER] = "ruled out by affinity.colocate_with",
        [CAUSE_GPUS] = "short of gpus",
        [CAUSE_MEM] = "short of mem",
        [CAUSE_CPUS] = "short of cpus",
        [CAUSE_ISOLATION] = "barred by isolation",
        [CAUSE_RESERVE] = "short of ",
        [CAUSE_POWER_CAP] = "at a power cap",
        [CAUSE_LINKS] = "ruled out by interconnect",
        [CAUSE_NUMA] = "short of room in few enough NUMA nodes",
        [CAUSE_SEATS] = "short of whole cores or caches",
        [CAUSE_FRICTION] = "barred by a critical sensitivity",
    };
    const struct needs *needs = search->demand->needs;
    buffer_append_text(out, fault.cause == CAUSE_NODE ? bar_name(fault.index) : names[fault.cause]);
    if (fault.cause == CAUSE_RESERVE)
        buffer_append_text(out,
                           resource_of(search, needs->reserves.items[fault.index].resource)->name);
    if ((fault.cause == CAUSE_NUMA || fault.cause == CAUSE_SEATS) && seating_field(needs, fault))
        buffer_printf(out, " (%s)", seating_field(needs, fault));
    if (fault.cause == CAUSE_TEST)
        buffer_printf(out, "%s (%s)", needs->tests.items[fault.index].field,
                      resource_of(search, needs->tests.items[fault.index].resource)->name);
}

static void describe_gpus(const struct search *search, const struct lot *lot, struct buffer *out)
{
    struct demand one = *search->demand;
    one.needs = NULL;
    one.gpu_milli = one.gpu_milli < 1000 ? one.gpu_milli : 1000;
    size_t count = 0, with_room = 0, broken = 0, drained = 0, foreign = 0, unfit = 0, divided = 0;
    bool filters = search->demand->needs && search->demand->needs->filters_gpus;
    int64_t largest = 0;
    for (uint32_t index = lot->first_gpu; index < lot->end_gpu; index++) {
        const struct machine_gpu *gpu = &lot->machine->gpus.items[index];
        struct lot alone = *lot;
        struct room room;
        alone.end_gpu = (alone.first_gpu = index) + 1;
        room_of(&room, &alone, search->horizon);
        with_room += !(room_lacks(&room, &one, 1) & ASSET_BIT(ASSET_GPU));
        count += gpu->exists;
        divided += gpu->exists && gpu->mig && !one.mig;
        unfit += gpu->exists && filters && filter_gpu(search, gpu);
        broken += gpu->exists && (gpu->is_broken || gpu->is_missing);
        drained += gpu->exists && gpu->is_drained && !gpu->is_broken;
        foreign += gpu->exists && gpu->is_foreign;
        largest = gpu->mem_bytes > largest ? gpu->mem_bytes : largest;
    }
    if (search->horizon == HORIZON_EVER) {
        buffer_printf(out, "has %zu gpu%s", count, count == 1 ? "" : "s");
        if (one.gpu_mem_bytes && largest) {
            buffer_append_text(out, " of at most ");
            units_format_size(out, largest);
        } else if (one.gpu_mem_bytes && count) {
            buffer_append_text(out, ", with gpu_mem_total unknown");
        }
    } else {
        buffer_printf(out, "has room on %zu of %zu gpus", with_room, count);
        if (broken)
            buffer_printf(out, ", %zu unhealthy", broken);
        if (drained)
            buffer_printf(out, ", %zu drained", drained);
        if (foreign)
            buffer_printf(out, ", %zu in use outside tutti", foreign);
    }
    if (divided)
        buffer_printf(out, ", %zu in MIG mode", divided);
    if (unfit)
        buffer_printf(out, ", %zu not of the kind that it asks for", unfit);
}

static void append_number(const struct resource *resource, double number, struct buffer *out)
{
    if (resource->unit && !strcmp(resource->unit, "MiB") && number >= 0 && number < 0x1p40)
        units_format_size(out, llround(number * (double)UNITS_MIB));
    else
        buffer_printf(out, "%.7g%s%s", number, resource->unit ? " " : "",
                      resource->unit ? resource->unit : "");
}

static void append_value(const struct resource *resource, struct value value, struct buffer *out)
{
    buffer_printf(out, "%s %s", resource->name, value.type == VALUE_UNKNOWN ? "unknown" : "= ");
    if (value.type == VALUE_NUMERIC)
        append_number(resource, value.number, out);
    else if (value.type == VALUE_STRING)
        buffer_printf(out, "'%.100s'", value.string);
    else if (value.type == VALUE_BOOLEAN)
        buffer_append_text(out, value.boolean ? "true" : "false");
}

static void describe_values(const struct search *search, const struct machine *machine,
                            const resource_id *ids, size_t count, struct buffer *out)
{
    struct outlook outlook;
    outlook_of(&outlook, search, machine);
    buffer_append_text(out, count ? "has" : "does not match");
    for (size_t i = 0; i < count && i < MOST_VALUES_TOLD; i++) {
        buffer_append_text(out, i ? ", " : " ");
        append_value(resource_of(search, ids[i]), resreq_subject_get(&outlook.subject, ids[i]),
                     out);
    }
}

/* By the largest GPU that fails so, since a host's values only sum up those of its GPUs. */
static void describe_unfit_gpu(const struct search *search, const struct lot *lot, enum cause cause,
                               struct buffer *out)
{
    const struct fleet *fleet = search->fleet;
    const struct machine_gpu *gpu = &lot->machine->gpus.items[lot->first_gpu];
    int64_t largest = -1;
    for (uint32_t index = lot->first_gpu; index < lot->end_gpu; index++) {
        const struct machine_gpu *each = &lot->machine->gpus.items[index];
        if (each->exists && each->mem_bytes > largest && filter_gpu(search, each) == cause)
            largest = (gpu = each)->mem_bytes;
    }
    resource_id id = cause == CAUSE_GPU_TYPE    ? fleet->ids.gpu_model
                     : cause == CAUSE_GPU_POWER ? fleet->ids.gpu_power_limit
                                                : fleet->ids.gpu_mem_total;
    buffer_append_text(out, "has ");
    append_value(resource_of(search, id), ontology_get(fleet->ontology, gpu->entity, id), out);
    if (cause == CAUSE_GPU_TYPE &&
        !ontology_has(fleet->ontology, gpu->entity, fleet->ids.gpu_vendor))
        buffer_append_text(out, ", gpu_vendor unknown");
    if (cause == CAUSE_GPU_POWER && !isnan(gpu->power_limit_w) && demand_gpus(search->demand) > 1)
        buffer_printf(out, ", so a member's %" PRId64 " gpus come to %.7g W",
                      demand_gpus(search->demand),
                      (double)demand_gpus(search->demand) * gpu->power_limit_w);
}

static void describe_amount(void (*format)(struct buffer *, int64_t), int64_t left, int64_t all,
                            const char *noun, enum horizon horizon, struct buffer *out)
{
    buffer_append_text(out, "has ");
    if (horizon != HORIZON_EVER) {
        format(out, left > 0 ? left : 0);
        buffer_append_text(out, " of ");
    }
    format(out, all);
    buffer_printf(out, " %s%s", noun, horizon != HORIZON_EVER ? " free" : "");
}

static void describe_memory(const struct room *room, const struct search *search,
                            struct buffer *out)
{
    const struct needs *needs = search->demand->needs;
    describe_amount(units_format_size, room->mem_bytes, room->lot->capacity.of[ASSET_MEM], "mem",
                    search->horizon, out);
    for (size_t i = 0; needs && i < needs->reserves.count; i++) {
        if (needs->reserves.items[i].resource != search->fleet->ids.mem)
            continue;
        buffer_append_text(out, ", and its rusage reserves a further ");
        units_format_size(out, llround(fmin(needs->reserves.items[i].amount, 0x1p40) * UNITS_MIB));
    }
}

static void describe_reserve(const struct room *room, const struct search *search, uint32_t index,
                             struct buffer *out)
{
    const struct resreq_usage *usage = &search->demand->needs->reserves.items[index];
    const struct resource *resource = resource_of(search, usage->resource);
    if (!ontology_has(search->fleet->ontology, room->lot->machine->entity, usage->resource)) {
        buffer_printf(out, "has %s unknown", resource->name);
        return;
    }
    buffer_append_text(out, "has ");
    append_number(resource, fmax(room->company.stock[index], 0), out);
    buffer_printf(out, " of %s left, and a member needs ", resource->name);
    append_number(resource, usage->amount, out);
}

static void describe_links(const struct search *search, const struct machine *machine,
                           struct buffer *out)
{
    const struct spec_hardware *asked = &search->demand->needs->spec->hardware;
    const struct machine_gpu *best = machine->gpus.items;
    ARRAY_EACH (gpu, &machine->gpus)
        best = gpu->island > best->island ? gpu : best;
    bool is_fast = asked->link_type != LINK_PCIE;
    if (!machine->paths)
        buffer_append_text(out, "has gpu_links unknown");
    else if (is_fast && best->island < 2)
        buffer_append_text(out, "has no NVLink or Infinity Fabric among its gpu_links");
    else if (is_fast && best->island < asked->link_domain_gpus &&
             !ontology_has(search->fleet->ontology, machine->entity,
                           search->fleet->ids.nvlink_domain))
        buffer_printf(out,
                      "links at most %u gpus and has no nvlink_domain, which is too few for "
                      "interconnect.count",
                      best->island);
    else
        buffer_printf(out, "has too few%s gpus whose gpu_links are as it asks%s",
                      search->horizon == HORIZON_EVER ? "" : " free",
                      asked->link_bandwidth.comparison && isnan(best->link_bandwidth)
                          ? ", and gpu_link_bandwidth unknown"
                          : "");
}

static void describe_power(const struct room *room, struct buffer *out)
{
    const struct machine *machine = room->lot->machine;
    bool is_known = true;
    ARRAY_EACH (gpu, &machine->gpus)
        is_known &= !gpu->exists || !isnan(gpu->power_limit_w);
    buffer_append_text(out, is_known ? "has too little power left for the gpus' gpu_power_limit"
                                     : "has gpu_power_limit unknown");
    if (machine->power_cap_w > 0)
        buffer_printf(out, ", under a power_cap of %.0f W", machine->power_cap_w);
    if (machine->rack_power_cap_w > 0)
        buffer_printf(out, ", under a rack_power_cap of %.0f W", machine->rack_power_cap_w);
}

static void describe_room(const struct search *search, const struct lot *lot, struct fault fault,
                          struct buffer *out)
{
    const struct assets *all = &lot->capacity;
    const struct floorplan *plan = lot->machine->plan;
    struct room room;
    room_for(&room, search, lot);
    if (room.company.search && room.company.mem_reserves)
        room.mem_bytes = llround(fmin((double)room.mem_bytes, room.company.mem_left * UNITS_MIB));
    if (fault.cause == CAUSE_MEM)
        describe_memory(&room, search, out);
    else if (fault.cause == CAUSE_CPUS)
        describe_amount(units_format_milli, room.cpu_milli, all->of[ASSET_CPU], "cpus",
                        search->horizon, out);
    else if (fault.cause == CAUSE_RESERVE)
        describe_reserve(&room, search, fault.index, out);
    else if (fault.cause == CAUSE_POWER_CAP)
        describe_power(&room, out);
    else if (fault.cause == CAUSE_LINKS)
        describe_links(search, lot->machine, out);
    else if (fault.cause == CAUSE_NUMA)
        buffer_printf(out, "has the room only across more of its %u NUMA nodes than it may use",
                      plan->unit_count[LEVEL_NODE]);
    else
        buffer_printf(out, "has too little free of its %u cores and %u L3 caches",
                      plan->unit_count[LEVEL_CORE], plan->unit_count[LEVEL_L3]);
}

/* For the causes that lie in the host's agent or standing; false for any other. */
static bool describe_standing(const struct search *search, const struct machine *machine,
                              enum cause cause, struct buffer *out)
{
    static const char *const phrases[CAUSE_COUNT] = {
        [CAUSE_OBSERVING] = "has an agent that only observes",
        [CAUSE_AWAY] = "is not where it is swapped out",
        [CAUSE_DOWN] = "is down",
        [CAUSE_USER] = "has an agent without root, which runs only the jobs of ",
        [CAUSE_PURSE] = "is rented on another consumer's budget",
        [CAUSE_IMAGE] = "has no container_runtime, which an image needs",
        [CAUSE_CONDA] = "has no conda",
        [CAUSE_GPU_MIG] = "has no MIG instance of that profile, and may make none",
        [CAUSE_GPU_BOUNDARY] = "is low on free GPU memory, and takes no work that may burst",
        [CAUSE_DRAINED] = "is drained",
        [CAUSE_MEM_BOUNDARY] =
            "is low on free memory, and takes only work that reserves some with --mem",
    };
    if (!phrases[cause])
        return false;
    buffer_append_text(out, phrases[cause]);
    struct value reason =
        ontology_get(search->fleet->ontology, machine->entity, search->fleet->ids.drain_reason);
    if (cause == CAUSE_USER)
        buffer_append_text(out, machine->sole_user);
    else if ((cause == CAUSE_DOWN || cause == CAUSE_DRAINED) && reason.type == VALUE_STRING)
        buffer_printf(out, " (%s)", reason.string);
    return true;
}

void fault_describe(const struct search *search, const struct lot *lot, struct fault fault,
                    struct buffer *out)
{
    const struct fleet *fleet = search->fleet;
    const struct needs *needs = search->demand->needs;
    size_t count;
    if (describe_standing(search, lot->machine, fault.cause, out))
        return;
    if (fault.cause == CAUSE_NODE) {
        buffer_append_text(out, bar_phrase(fault.index));
    } else if (fault.cause == CAUSE_RESREQ) {
        const resource_id *ids = resreq_resources(search->demand->resreq, &count);
        describe_values(search, lot->machine, ids, count, out);
    } else if (fault.cause == CAUSE_TEST) {
        describe_values(search, lot->machine, &needs->tests.items[fault.index].resource, 1, out);
    } else if (fault.cause <= CAUSE_GPU_POWER) {
        describe_unfit_gpu(search, lot, fault.cause, out);
    } else if (fault.cause == CAUSE_BUDGET) {
        buffer_printf(out, "would cost $%.4g an hour, by its cost_per_hour",
                      filter_price(search, lot->machine));
    } else if (fault.cause == CAUSE_PARTNER) {
        buffer_printf(out, "runs no job named '%s'", needs->spec->policy.colocate_with);
    } else if (fault.cause == CAUSE_GPUS) {
        describe_gpus(search, lot, out);
    } else if (fault.cause == CAUSE_ISOLATION || fault.cause == CAUSE_FRICTION) {
        rival_describe(search, lot, fault.cause, out);
    } else {
        describe_room(search, lot, fault, out);
    }
    if (fleet->governance->groups.count > 1)
        buffer_printf(out, " in group %s", fleet->governance->groups.items[lot->group].name);
}
