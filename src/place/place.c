#include "place/place.h"

#include <assert.h>
#include <inttypes.h>

#include "base/units.h"

bool place_fits(const struct fleet *fleet, const struct demand *demand, enum fit_horizon horizon)
{
    int64_t members = 0;
    ARRAY_EACH (machine, &fleet->machines) {
        if (*machine &&
            (members += fit_measure(fleet, *machine, demand, horizon).members) >= demand->members)
            return true;
    }
    return false;
}

void place_choose(const struct fleet *fleet, const struct demand *demand, struct grant *grants)
{
    size_t count = fleet->machines.count;
    uint32_t *ordered = demand->resreq && resreq_has_order(demand->resreq)
                            ? resreq_query(demand->resreq, fleet->ontology, ENTITY_HOST, &count)
                            : NULL;
    int64_t placed = 0;
    for (uint32_t i = 0; i < count && placed < demand->members; i++) {
        struct machine *machine = fleet_machine(fleet, ordered ? ordered[i] : i);
        int64_t room = machine ? fit_measure(fleet, machine, demand, FIT_NOW).members : 0;
        for (; room > 0 && placed < demand->members; room--, placed++) {
            grants[placed] = fit_grant(fleet, machine, demand);
            grant_charge(&grants[placed]);
        }
    }
    free(ordered);
    assert(placed == demand->members);
}

static void describe_need(const struct demand *demand, struct buffer *out)
{
    buffer_append_text(out, "needs ");
    if (demand->members > 1)
        buffer_printf(out, "%" PRId64 " members, each with ", demand->members);
    units_format_milli(out, demand->cpu_milli);
    buffer_append_text(out, demand->cpu_milli == 1000 ? " cpu" : " cpus");
    if (demand->mem_bytes) {
        buffer_append_text(out, ", ");
        units_format_size(out, demand->mem_bytes);
        buffer_append_text(out, " mem");
    }
    if (demand->gpu_milli) {
        buffer_append_text(out, ", ");
        units_format_milli(out, demand->gpu_milli);
        buffer_append_text(out, demand->gpu_milli == 1000 ? " gpu" : " gpus");
    }
    if (demand->gpu_mem_bytes) {
        buffer_append_text(out, ", ");
        units_format_size(out, demand->gpu_mem_bytes);
        buffer_append_text(out, " gpu_mem");
    }
}

static bool is_nearer(struct fit a, struct fit b)
{
    return a.members != b.members ? a.members > b.members : a.cause > b.cause;
}

void place_explain(const struct fleet *fleet, const struct demand *demand, enum fit_horizon horizon,
                   struct buffer *out)
{
    static const char *const causes[] = {
        [FIT_DOWN] = "down",          [FIT_RESREQ] = "outside the resReq",
        [FIT_GPUS] = "short of gpus", [FIT_MEM] = "short of mem",
        [FIT_CPUS] = "short of cpus",
    };
    size_t counts[FIT_CAUSE_COUNT] = {0};
    int64_t members = 0;
    const struct machine *nearest = NULL;
    struct fit best = {0};
    ARRAY_EACH (machine, &fleet->machines) {
        if (!*machine || !(*machine)->boot_id)
            continue;
        struct fit fit = fit_measure(fleet, *machine, demand, horizon);
        counts[fit.cause]++;
        members += fit.members;
        if (!nearest || is_nearer(fit, best)) {
            nearest = *machine;
            best = fit;
        }
    }
    describe_need(demand, out);
    if (!nearest) {
        buffer_append_text(out, "; no host has joined");
        return;
    }
    if (members)
        buffer_printf(out, "; there is room for %" PRId64, members);
    const char *separator = "; ";
    for (size_t cause = 0; cause < FIT_CAUSE_COUNT; cause++) {
        if (counts[cause]) {
            buffer_printf(out, "%s%zu %s %s", separator, counts[cause],
                          counts[cause] == 1 ? "host is" : "hosts are", causes[cause]);
            separator = ", ";
        }
    }
    buffer_printf(out, "; the nearest, %s, ", nearest->name);
    fit_describe(fleet, nearest, demand, horizon, out);
}
