#include "place/explain.h"

#include <inttypes.h>

#include "base/units.h"
#include "place/filter.h"
#include "place/rival.h"

static void describe_part(const struct demand *demand, struct buffer *out)
{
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
    if (demand->mig) {
        buffer_printf(out, ", a MIG instance of %s", demand->mig);
    } else if (demand->gpu_mem_bytes) {
        buffer_append_text(out, ", ");
        units_format_size(out, demand->gpu_mem_bytes);
        buffer_append_text(out, " gpu_mem");
    }
}

void place_describe_need(const struct demand *demand, struct buffer *out)
{
    buffer_append_text(out, "needs ");
    if (!demand->courses.count) {
        describe_part(demand, out);
        return;
    }
    ARRAY_EACH (part, &demand->courses.items[0].parts) {
        buffer_append_text(out, part == demand->courses.items[0].parts.items ? "" : ", and then ");
        describe_part(part, out);
    }
    int64_t delay_ms = 0;
    ARRAY_EACH (course, &demand->courses)
        delay_ms = course->delay_ms > delay_ms ? course->delay_ms : delay_ms;
    if (demand->courses.count > 1)
        buffer_append_text(out, ", or another of its resReq's alternatives");
    if (delay_ms) {
        buffer_append_text(out, " (all are open once it has waited ");
        units_format_duration(out, delay_ms);
        buffer_append_text(out, ")");
    }
}

/* Sets *fault to what keeps out one more. */
static int64_t measure(const struct search *search, const struct lot *lot, struct fault *fault)
{
    const struct demand *demand = search->demand;
    if ((*fault = filter_lot(search, lot)).cause)
        return 0;
    if (!demand->needs && search->horizon != HORIZON_EVER && lot_lacks_gpus(lot, demand)) {
        fault->cause = CAUSE_GPUS;
        return 0;
    }
    struct room room;
    room_for(&room, search, lot);
    int64_t members = room_members_up_to(&room, demand, demand->members, fault);
    if (!fault->cause)
        *fault = room_fault(&room, demand, members + 1);
    if (fault->cause == CAUSE_ISOLATION && rival_is_over_disks(search, lot))
        fault->cause = CAUSE_FRICTION;
    return members;
}

static bool is_before(struct fault a, struct fault b)
{
    return a.cause != b.cause ? a.cause < b.cause : a.index < b.index;
}

static void count_cause(struct census *census, struct fault fault)
{
    size_t at = 0;
    while (at < census->causes.count && is_before(census->causes.items[at].fault, fault))
        at++;
    if (at == census->causes.count || is_before(fault, census->causes.items[at].fault)) {
        ARRAY_PUSH(&census->causes, (struct cause_count){0});
        struct cause_count *row = &census->causes.items[at];
        memmove(row + 1, row, (census->causes.count - at - 1) * sizeof(*row));
        *row = (struct cause_count){fault};
    }
    census->causes.items[at].hosts++;
}

/* From 0 for a value that is far from the bound, towards 1. One that is unknown is below those. */
static double nearness_to_test(const struct search *search, const struct lot *lot,
                               const struct test *test)
{
    struct value value =
        ontology_get(search->fleet->ontology, lot->machine->entity, test->resource);
    if (value.type == VALUE_UNKNOWN)
        return -1;
    return test->kind == TEST_BOUND ? 1 / (1 + fabs(value.number - test->bound.number)) : 0;
}

/* Of two lots with the same fault, the one with more of this is the nearer miss. */
static double nearness(const struct search *search, const struct lot *lot, struct fault fault)
{
    if (fault.cause == CAUSE_TEST)
        return nearness_to_test(search, lot, &search->demand->needs->tests.items[fault.index]);
    if (fault.cause == CAUSE_BUDGET)
        return -filter_price(search, lot->machine);
    if (fault.cause == CAUSE_GPU_MEM || fault.cause == CAUSE_GPU_BURST ||
        (fault.cause == CAUSE_GPUS && search->demand->gpu_mem_bytes &&
         search->horizon == HORIZON_EVER && lot->first_gpu < lot->end_gpu))
        return (double)lot->machine->gpus.items[lot->first_gpu].mem_bytes;
    if (fault.cause < CAUSE_GPUS || fault.cause > CAUSE_CPUS)
        return 0;
    enum asset asset = fault.cause == CAUSE_GPUS  ? ASSET_GPU
                       : fault.cause == CAUSE_MEM ? ASSET_MEM
                                                  : ASSET_CPU;
    int64_t used = search->horizon == HORIZON_EVER ? 0 : lot->used[TENSE_PLANNED].of[asset];
    return (double)(lot->capacity.of[asset] - used);
}

/* A lot with no GPUs at all is further from work that needs some than any lot that has them. After
 * that, the fewer needs it fails, the nearer it is. */
static bool is_nearer(const struct search *search, const struct census *census,
                      const struct lot *lot, struct fault fault, int64_t members)
{
    const struct lot *other = census->nearest;
    if (!other || members != census->members)
        return !other || members > census->members;
    bool has_gpus = lot->capacity.of[ASSET_GPU];
    if (demand_has_gpus(search->demand) && has_gpus != (other->capacity.of[ASSET_GPU] > 0))
        return has_gpus;
    int more = filter_count_misses(search, lot) - filter_count_misses(search, other);
    if (more)
        return more < 0;
    if (is_before(census->fault, fault) || is_before(fault, census->fault))
        return is_before(census->fault, fault);
    return nearness(search, lot, fault) > nearness(search, other, fault);
}

/* A host that several of the groups share is counted once, by the part that comes nearest. */
static bool speaks_for_host(const struct search *search, const struct lot *lot, struct fault fault,
                            const uint32_t *groups, size_t group_count)
{
    ARRAY_EACH (other, &lot->machine->lots) {
        bool is_asked = false;
        for (size_t i = 0; i < group_count; i++)
            is_asked |= groups[i] == (*other)->group;
        if (*other == lot || !is_asked || !assets_present(&(*other)->capacity))
            continue;
        struct fault theirs;
        measure(search, *other, &theirs);
        if (!theirs.cause || is_before(fault, theirs) ||
            (!is_before(theirs, fault) && (*other)->group < lot->group))
            return false;
    }
    return true;
}

void census_take(struct census *census, const struct search *search, const uint32_t *groups,
                 size_t group_count)
{
    for (size_t i = 0; i < group_count; i++) {
        int64_t room = 0;
        ARRAY_EACH (lot, &search->fleet->pools[groups[i]].lots) {
            struct fault fault;
            if (!assets_present(&(*lot)->capacity))
                continue;
            int64_t members = measure(search, *lot, &fault);
            room += members;
            census->usable += members > 0;
            if (!fault.cause)
                continue;
            if (speaks_for_host(search, *lot, fault, groups, group_count))
                count_cause(census, fault);
            if (is_nearer(search, census, *lot, fault, members)) {
                census->nearest = *lot;
                census->fault = fault;
                census->members = members;
            }
        }
        census->room = room > census->room ? room : census->room;
    }
}

const struct demand *census_part(const struct search *search, const uint32_t *groups,
                                 size_t group_count)
{
    const struct course *course = search->demand->courses.items;
    if (!course)
        return search->demand;
    ARRAY_EACH (part, &course->parts) {
        struct search own = *search;
        struct census census = {0};
        own.demand = part;
        census_take(&census, &own, groups, group_count);
        ARRAY_FREE(&census.causes);
        if (census.room < part->members)
            return part;
    }
    return course->parts.items;
}

static void list_names(const struct search *search, const char *word, const resource_array *ids,
                       struct buffer *rules)
{
    ARRAY_EACH (id, ids)
        buffer_printf(rules, ", %s %s", word,
                      schema_resource(ontology_schema(search->fleet->ontology), *id)->name);
}

/* For a gang whose members would each have room. */
static void describe_rules(const struct search *search, bool has_parts, struct buffer *out)
{
    const struct needs *needs = search->demand->needs;
    struct buffer rules = {0};
    if (needs) {
        const struct formation *formation = &needs->formation;
        list_names(search, "the same", &formation->same, &rules);
        list_names(search, "each in another", &formation->unique, &rules);
        buffer_append_text(&rules, needs->spec->policy.spread_across ? " (spread_across)" : "");
        buffer_append_text(&rules, formation->island_milli ? ", one interconnect domain" : "");
        buffer_append_text(&rules, formation->span->kind ? ", its span" : "");
        buffer_append_text(&rules, formation->units ? ", its cu" : "");
        if (formation->is_tight && search->widest)
            buffer_printf(&rules, ", one %s (network_latency)", reach_name(search->widest - 1));
        if (needs->spec->policy.cost_per_hour.comparison)
            buffer_append_text(&rules, ", its max_cost_per_hour");
    }
    buffer_append_text(&rules, has_parts ? ", its other terms" : "");
    if (search->fleet->has_rack_caps && demand_has_gpus(search->demand))
        buffer_append_text(&rules, ", the racks' rack_power_cap");
    if (rules.size)
        buffer_printf(out, ", but not with %s", buffer_text(&rules) + 2);
    buffer_free(&rules);
}

static void describe_census(const struct search *search, const struct census *census,
                            struct buffer *out)
{
    ARRAY_EACH (row, &census->causes) {
        buffer_printf(out, "%s%zu %s ", row == census->causes.items ? "; " : ", ", row->hosts,
                      row->hosts == 1 ? "host is" : "hosts are");
        fault_name(search, row->fault, out);
    }
    buffer_printf(out, "; the nearest, %s, ", census->nearest->machine->name);
    if (census->members)
        buffer_printf(out, "fits only %" PRId64 ", as it ", census->members);
    fault_describe(search, census->nearest, census->fault, out);
}

void place_explain(const struct search *search, const uint32_t *groups, size_t group_count,
                   struct buffer *out)
{
    struct search part = *search;
    struct census census = {0};
    part.demand = census_part(search, groups, group_count);
    census_take(&census, &part, groups, group_count);
    if (search->demand->courses.count > 1)
        buffer_append_text(out, "; what follows is for the first");
    if (census.room)
        buffer_printf(out, "; there is room for %" PRId64, census.room);
    if (census.room >= part.demand->members)
        describe_rules(&part, part.demand->members < search->demand->members, out);
    else if (census.nearest)
        describe_census(&part, &census, out);
    else
        buffer_printf(out, "; no host has joined%s",
                      search->fleet->governance->groups.count > 1 ? " its groups" : "");
    ARRAY_FREE(&census.causes);
}
