#include "place/seats.h"

struct places {
    uint32_t count;
    uint16_t items[FLOORPLAN_MOST_CPUS];
};

void seats_init(struct seats *seats, const struct floorplan *plan)
{
    seats->plan = plan;
    seats->cpus = NULL;
    seats->is_balanced = false;
    seats->count = 0;
    memset(seats->gpus_by_node, 0, sizeof(seats->gpus_by_node));
}

static void count_free(const struct seats *seats, enum level level, uint16_t *counts)
{
    const struct floorplan *plan = seats->plan;
    memset(counts, 0, plan->unit_count[level] * sizeof(*counts));
    for (uint32_t place = 0; place < plan->count; place++)
        counts[plan->unit_of[level][place]] += seats->is_free[place];
}

void seats_keep_whole(struct seats *seats, enum level level)
{
    const struct floorplan *plan = seats->plan;
    uint16_t counts[FLOORPLAN_MOST_CPUS];
    count_free(seats, level, counts);
    for (uint32_t place = 0; place < plan->count; place++) {
        uint16_t unit = plan->unit_of[level][place];
        seats->is_free[place] &= counts[unit] == plan->size_of[level][unit];
    }
}

static void take(struct seats *seats, uint16_t place)
{
    seats->is_free[place] = false;
    seats->chosen[seats->count++] = place;
}

/* Whole cores while they can be filled, then threads whose cores are broken already, then any. */
static void take_threads(struct seats *seats, const struct places *from, uint32_t until)
{
    const struct floorplan *plan = seats->plan;
    uint16_t counts[FLOORPLAN_MOST_CPUS];
    count_free(seats, LEVEL_CORE, counts);
    for (int pass = 0, open = -1; pass < 3; pass++) {
        for (uint32_t i = 0; i < from->count && seats->count < until; i++) {
            uint16_t place = from->items[i], core = plan->unit_of[LEVEL_CORE][place];
            bool is_whole = counts[core] == plan->size_of[LEVEL_CORE][core];
            if (!seats->is_free[place])
                continue;
            if (!pass && is_whole && seats->count + counts[core] <= until)
                open = core;
            if (pass ? pass == 2 || !is_whole : core == open)
                take(seats, place);
        }
    }
}

/* Of the units that have any of those places free; or -1. */
static int best_unit(const struct seats *seats, enum level level, const struct places *from,
                     uint32_t wanted)
{
    const struct floorplan *plan = seats->plan;
    uint16_t counts[FLOORPLAN_MOST_CPUS];
    float frictions[FLOORPLAN_MOST_CPUS];
    memset(counts, 0, plan->unit_count[level] * sizeof(*counts));
    memset(frictions, 0, plan->unit_count[level] * sizeof(*frictions));
    for (uint32_t i = 0; i < from->count; i++) {
        uint16_t place = from->items[i], unit = plan->unit_of[level][place];
        float friction = seats->cpus ? seats->cpus[place].friction : 0;
        if (seats->is_free[place] && (!counts[unit]++ || friction < frictions[unit]))
            frictions[unit] = friction;
    }
    int best = -1, best_slack = 0;
    for (int unit = 0; unit < (int)plan->unit_count[level]; unit++) {
        int slack = counts[unit] >= wanted && !seats->is_balanced
                        ? counts[unit]
                        : 2 * FLOORPLAN_MOST_CPUS - counts[unit];
        if (counts[unit] && (best < 0 || frictions[unit] < frictions[best] ||
                             (frictions[unit] == frictions[best] && slack < best_slack))) {
            best = unit;
            best_slack = slack;
        }
    }
    return best;
}

/* Takes from those places until it has `until` in all, or they run out. */
static void take_by(struct seats *seats, enum level level, const struct places *from,
                    uint32_t until)
{
    if (level == LEVEL_CORE) {
        take_threads(seats, from, until);
        return;
    }
    for (int unit; seats->count < until &&
                   (unit = best_unit(seats, level, from, until - seats->count)) >= 0;) {
        struct places within;
        within.count = 0;
        for (uint32_t i = 0; i < from->count; i++) {
            if (seats->plan->unit_of[level][from->items[i]] == unit)
                within.items[within.count++] = from->items[i];
        }
        take_by(seats, level - 1, &within, until);
    }
}

static void take_in_nodes(struct seats *seats, uint64_t nodes, uint32_t until)
{
    struct places from;
    from.count = 0;
    for (uint32_t place = 0; place < seats->plan->count && seats->count < until; place++) {
        if (seats->is_free[place] && nodes >> seats->plan->unit_of[LEVEL_NODE][place] & 1)
            from.items[from.count++] = (uint16_t)place;
    }
    take_by(seats, LEVEL_NODE, &from, until);
}

/* Takes the rest of each unit that it has begun. */
static void round_up(struct seats *seats, enum level level)
{
    const struct floorplan *plan = seats->plan;
    bool is_begun[FLOORPLAN_MOST_CPUS];
    memset(is_begun, 0, plan->unit_count[level]);
    for (uint32_t i = 0; i < seats->count; i++)
        is_begun[plan->unit_of[level][seats->chosen[i]]] = true;
    for (uint32_t place = 0; place < plan->count; place++) {
        if (seats->is_free[place] && is_begun[plan->unit_of[level][place]])
            take(seats, (uint16_t)place);
    }
}

static int64_t count_units(const struct seats *seats, enum level level)
{
    bool is_begun[FLOORPLAN_MOST_CPUS];
    int64_t count = 0;
    memset(is_begun, 0, seats->plan->unit_count[level]);
    for (uint32_t i = 0; i < seats->count; i++) {
        bool *unit = &is_begun[seats->plan->unit_of[level][seats->chosen[i]]];
        count += !*unit;
        *unit = true;
    }
    return count;
}

/* Each of its GPUs' nodes gives its part, as far as it can. */
static void take_near_gpus(struct seats *seats, uint32_t until, enum level whole)
{
    uint32_t all = 0, passed = 0, first = seats->count;
    uint64_t nodes = 0;
    for (uint32_t node = 0; node < seats->plan->unit_count[LEVEL_NODE]; node++)
        all += seats->gpus_by_node[node];
    for (uint32_t node = 0; passed < all; node++) {
        if (!seats->gpus_by_node[node])
            continue;
        passed += seats->gpus_by_node[node];
        nodes |= UINT64_C(1) << node;
        take_in_nodes(seats, UINT64_C(1) << node,
                      first + ((until - first) * passed + all - 1) / all);
        if (whole)
            round_up(seats, whole);
    }
    take_in_nodes(seats, nodes, until);
    take_in_nodes(seats, UINT64_MAX, until);
    if (whole)
        round_up(seats, whole);
}

static void sort_chosen(struct seats *seats)
{
    bool is_chosen[FLOORPLAN_MOST_CPUS];
    memset(is_chosen, 0, seats->plan->count);
    for (uint32_t i = 0; i < seats->count; i++)
        is_chosen[seats->chosen[i]] = true;
    for (uint32_t place = 0, count = 0; count < seats->count; place++) {
        if (is_chosen[place])
            seats->chosen[count++] = (uint16_t)place;
    }
}

bool seats_choose(struct seats *seats, int64_t threads, const struct seating *seating)
{
    if (threads > seats->plan->count)
        return false;
    seats->is_balanced = seating->is_balanced;
    take_near_gpus(seats, (uint32_t)threads, seating->whole);
    bool ok = seats->count >= threads;
    for (int64_t missing; ok && seating->count &&
                          (missing = seating->count - count_units(seats, seating->counted)) > 0;) {
        uint32_t before = seats->count;
        take_near_gpus(seats, before + (uint32_t)missing, seating->whole);
        ok = seats->count > before;
    }
    sort_chosen(seats);
    return ok;
}
