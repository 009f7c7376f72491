/* Puts into words what keeps a member off a host. */
#include <inttypes.h>

#include "base/units.h"
#include "place/explain.h"
#include "place/filter.h"
#include "place/grant.h"

enum {
    MOST_VALUES_TOLD = 8
};

static const struct resource *resource_of(const struct search *search, resource_id id)
{
    return schema_resource(ontology_schema(search->fleet->ontology), id);
}

void fault_name(const struct search *search, struct fault fault, struct buffer *out)
{
    static const char *const names[] = {
        [CAUSE_DOWN] = "down",
        [CAUSE_RESREQ] = "outside the resReq",
        [CAUSE_TEST] = "ruled out by ",
        [CAUSE_GPU_TYPE] = "ruled out by accelerator.type",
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
        [CAUSE_NUMA] = "short of room within one NUMA domain",
        [CAUSE_SEATS] = "short of whole cores or caches",
        [CAUSE_FRICTION] = "barred by a critical sensitivity",
    };
    const struct needs *needs = search->demand->needs;
    buffer_append_text(out, names[fault.cause]);
    if (fault.cause == CAUSE_RESERVE)
        buffer_append_text(out,
                           resource_of(search, needs->reserves.items[fault.index].resource)->name);
    if (fault.cause == CAUSE_TEST)
        buffer_printf(out, "%s (%s)", needs->tests.items[fault.index].field,
                      resource_of(search, needs->tests.items[fault.index].resource)->name);
}

static void describe_gpus(const struct search *search, const struct lot *lot, struct buffer *out)
{
    struct demand one = *search->demand;
    one.needs = NULL;
    one.gpu_milli = one.gpu_milli < 1000 ? one.gpu_milli : 1000;
    size_t count = 0, with_room = 0, broken = 0, foreign = 0;
    int64_t largest = 0;
    for (uint32_t index = lot->first_gpu; index < lot->end_gpu; index++) {
        const struct machine_gpu *gpu = &lot->machine->gpus.items[index];
        struct lot alone = *lot;
        struct room room;
        alone.end_gpu = (alone.first_gpu = index) + 1;
        room_of(&room, &alone, search->horizon);
        with_room += !(room_lacks(&room, &one, 1) & ASSET_BIT(ASSET_GPU));
        count += gpu->exists;
        broken += gpu->exists && (gpu->is_broken || gpu->is_missing);
        foreign += gpu->exists && gpu->is_foreign;
        largest = gpu->mem_bytes > largest ? gpu->mem_bytes : largest;
    }
    if (search->horizon == HORIZON_EVER) {
        buffer_printf(out, "has %zu gpu%s", count, count == 1 ? "" : "s");
        if (one.gpu_mem_bytes && largest) {
            buffer_append_text(out, " of at most ");
            units_format_size(out, largest);
        }
        return;
    }
    buffer_printf(out, "has room on %zu of %zu gpus", with_room, count);
    if (broken)
        buffer_printf(out, ", %zu unhealthy", broken);
    if (foreign)
        buffer_printf(out, ", %zu in use outside tutti", foreign);
}

static void describe_values(const struct search *search, const struct machine *machine,
                            const resource_id *ids, size_t count, struct buffer *out)
{
    struct outlook outlook;
    outlook_of(&outlook, search, machine);
    buffer_append_text(out, count ? "has" : "does not match");
    for (size_t i = 0; i < count && i < MOST_VALUES_TOLD; i++) {
        struct value value = resreq_subject_get(&outlook.subject, ids[i]);
        const struct resource *resource = resource_of(search, ids[i]);
        buffer_printf(out, "%s %s ", i ? "," : "", resource->name);
        if (value.type == VALUE_NUMERIC)
            buffer_printf(out, "= %.10g", value.number);
        else if (value.type == VALUE_STRING)
            buffer_printf(out, "= '%.100s'", value.string);
        else if (value.type == VALUE_BOOLEAN)
            buffer_append_text(out, value.boolean ? "= true" : "= false");
        else
            buffer_append_text(out, "unknown");
    }
}

static void describe_value(const struct search *search, const struct lot *lot, resource_id id,
                           struct buffer *out)
{
    const char *unit = resource_of(search, id)->unit;
    describe_values(search, lot->machine, &id, 1, out);
    if (unit && ontology_has(search->fleet->ontology, lot->machine->entity, id))
        buffer_printf(out, " %s", unit);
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

static void describe_neighbour(const struct search *search, const struct lot *lot,
                               struct buffer *out)
{
    const struct traits *ours = search_traits(search);
    const struct traits *theirs = NULL;
    GRANT_EACH (grant, lot->machine)
        theirs = !theirs && traits_contend(ours, grant->traits) ? grant->traits : theirs;
    if (theirs)
        buffer_printf(out, "runs job %" PRId64 ", which it may not be beside", theirs->owner);
    else if (ours->keeps_domain || search->fleet->kept_domains.count)
        buffer_append_text(out, "is beside hosts whose work it may not be beside");
    else
        buffer_append_text(out, "has too few places apart for its members");
}

static void describe_reserve(const struct room *room, const struct search *search, uint32_t index,
                             struct buffer *out)
{
    const struct resreq_usage *usage = &search->demand->needs->reserves.items[index];
    const struct resource *resource = resource_of(search, usage->resource);
    if (!ontology_has(search->fleet->ontology, room->lot->machine->entity, usage->resource))
        buffer_printf(out, "has %s unknown", resource->name);
    else
        buffer_printf(out, "has %.10g%s%s of %s left, and a member needs %.10g",
                      fmax(room->company.stock[index], 0), resource->unit ? " " : "",
                      resource->unit ? resource->unit : "", resource->name, usage->amount);
}

static void describe_power(const struct room *room, struct buffer *out)
{
    const struct machine *machine = room->lot->machine;
    bool is_known = true;
    ARRAY_EACH (gpu, &machine->gpus)
        is_known &= !gpu->exists || !isnan(gpu->power_limit_w);
    buffer_append_text(out, is_known ? "has too little left" : "has gpu_power_limit unknown");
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
    if (fault.cause == CAUSE_MEM)
        describe_amount(units_format_size, room.mem_bytes, all->of[ASSET_MEM], "mem",
                        search->horizon, out);
    else if (fault.cause == CAUSE_CPUS)
        describe_amount(units_format_milli, room.cpu_milli, all->of[ASSET_CPU], "cpus",
                        search->horizon, out);
    else if (fault.cause == CAUSE_RESERVE)
        describe_reserve(&room, search, fault.index, out);
    else if (fault.cause == CAUSE_POWER_CAP)
        describe_power(&room, out);
    else if (fault.cause == CAUSE_LINKS)
        buffer_append_text(out, lot->machine->paths ? "has too few gpus free that are linked so"
                                                    : "has gpu_links unknown");
    else if (fault.cause == CAUSE_NUMA)
        buffer_printf(out, "has it only spread over its %u NUMA nodes",
                      plan->unit_count[LEVEL_NODE]);
    else
        buffer_printf(out, "has too little free of its %u cores and %u L3 caches",
                      plan->unit_count[LEVEL_CORE], plan->unit_count[LEVEL_L3]);
}

void fault_describe(const struct search *search, const struct lot *lot, struct fault fault,
                    struct buffer *out)
{
    const struct fleet *fleet = search->fleet;
    const struct needs *needs = search->demand->needs;
    size_t count;
    if (fault.cause == CAUSE_DOWN) {
        buffer_append_text(out, "is down");
    } else if (fault.cause == CAUSE_RESREQ) {
        const resource_id *ids = resreq_resources(search->demand->resreq, &count);
        describe_values(search, lot->machine, ids, count, out);
    } else if (fault.cause <= CAUSE_GPU_POWER) {
        const resource_id ids[] = {fleet->ids.gpu_model, fleet->ids.gpu_mem_total,
                                   fleet->ids.gpu_mem_total, fleet->ids.gpu_power_limit};
        describe_value(search, lot,
                       fault.cause == CAUSE_TEST ? needs->tests.items[fault.index].resource
                                                 : ids[fault.cause - CAUSE_GPU_TYPE],
                       out);
    } else if (fault.cause == CAUSE_BUDGET) {
        buffer_printf(out, "would cost $%.4g an hour, by its cost_per_hour",
                      filter_price(search, lot->machine));
    } else if (fault.cause == CAUSE_PARTNER) {
        buffer_printf(out, "runs no job named '%s'", needs->spec->policy.colocate_with);
    } else if (fault.cause == CAUSE_GPUS) {
        describe_gpus(search, lot, out);
    } else if (fault.cause == CAUSE_ISOLATION || fault.cause == CAUSE_FRICTION) {
        describe_neighbour(search, lot, out);
    } else {
        describe_room(search, lot, fault, out);
    }
    if (fleet->governance->groups.count > 1)
        buffer_printf(out, " in group %s", fleet->governance->groups.items[lot->group].name);
}
