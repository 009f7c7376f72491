#include "place/place.h"

#include "place/filter.h"

static bool could_hold(const struct lot *lot, const struct demand *demand)
{
    return lot->capacity.of[ASSET_GPU] >= demand->gpu_milli &&
           lot->capacity.of[ASSET_CPU] >= demand->cpu_milli &&
           lot->capacity.of[ASSET_MEM] >= demand->mem_bytes;
}

bool place_could_use(const struct search *search, const struct lot *lot)
{
    return could_hold(lot, search->demand) && !filter_lot(search, lot).cause;
}

void place_room(const struct search *search, const struct lot *lot, struct room *room)
{
    room_for(room, search, lot);
    if (search->narrow && !list_is_empty(&lot->earmarks))
        search->narrow(search, lot, room);
}

static bool is_plainly_full(const struct search *search, const struct lot *lot)
{
    const struct demand *demand = search->demand;
    const struct assets *used = &lot->used[TENSE_PLANNED];
    return search->horizon != HORIZON_EVER &&
           (lot_lacks_gpus(lot, demand) ||
            lot->capacity.of[ASSET_CPU] - used->of[ASSET_CPU] < demand->cpu_milli);
}

/* Amounts are the cheaper to rule out, unless a member must be fitted to count it. */
int64_t place_count(const struct search *search, const struct lot *lot)
{
    bool filters_first = search->demand->needs;
    if (is_plainly_full(search, lot) || (filters_first && filter_lot(search, lot).cause))
        return 0;
    struct room room;
    place_room(search, lot, &room);
    int64_t members = room_members(&room, search->demand);
    return members && (filters_first || !filter_lot(search, lot).cause) ? members : 0;
}

int64_t place_find(const struct search *search, const lot_array *lots, size_t *cursor, int64_t most,
                   lot_array *found)
{
    struct search plain = {search->fleet, search->demand, search->horizon};
    uint64_t serial = ++search->fleet->searches;
    int64_t members = 0;
    for (size_t i = *cursor; i < lots->count && members < most; i++) {
        struct lot *lot = lots->items[i];
        int64_t count = place_count(&plain, lot);
        *cursor += !count && i == *cursor;
        if (!count || lot->found_in == serial)
            continue;
        lot->found_in = serial;
        if (!list_is_empty(&lot->earmarks) ||
            (search->traits && (lot->machine->marked || search->demand->needs)))
            count = place_count(search, lot);
        members += count;
        if (count)
            ARRAY_PUSH(found, lot);
    }
    return members;
}

/* Each host of a rack was counted as if it had all the rack's spare power. The first ones get it.
 */
static void share_power(const struct search *search, candidate_array *candidates)
{
    const struct domains *racks = fleet_domains_at(search->fleet, REACH_RACK);
    double *spent = memory_zeroed(racks->count, sizeof(*spent));
    ARRAY_EACH (candidate, candidates) {
        const struct machine *machine = candidate->lot->machine;
        uint32_t rack = domains_of(racks, machine);
        if (!rack || !(machine->rack_power_cap_w > 0) || !candidate->count)
            continue;
        struct room room;
        place_room(search, candidate->lot, &room);
        room.company.watts_left -= spent[rack];
        int64_t count = room_members(&room, search->demand);
        if (spent[rack] > 0 && count < candidate->count)
            candidate->count = count;
        struct assets each =
            demand_charge(search->demand, machine->gpus.items[candidate->lot->first_gpu].mem_bytes);
        spent[rack] += ceil((double)(candidate->count * each.of[ASSET_GPU]) / 1000) *
                       machine->gpus.items[candidate->lot->first_gpu].power_limit_w;
    }
    free(spent);
}

void place_list(const struct search *search, const lot_array *lots, candidate_array *candidates)
{
    const struct sourcing *sourcing = search->sourcing;
    uint64_t serial = ++search->fleet->searches;
    candidates->count = 0;
    ARRAY_EACH (each, lots) {
        struct lot *lot = *each;
        if (lot->found_in == serial)
            continue;
        lot->found_in = serial;
        int64_t count = place_count(search, lot);
        if (count || (sourcing && place_could_use(search, lot)))
            ARRAY_PUSH(candidates, (struct candidate){lot, count});
    }
    if (candidates->count)
        pool_settle(candidates->items[0].lot->pool);
    score_candidates(search, candidates);
    for (size_t i = 0; sourcing && i < candidates->count; i++)
        sourcing->appraise(sourcing->context, search, &candidates->items[i]);
    if (search->fleet->has_rack_caps && search->demand->members > 1 &&
        demand_has_gpus(search->demand))
        share_power(search, candidates);
}

struct observation {
    struct search search;
    const struct pool *pool;
};

static bool accepts(void *context, uint32_t slot)
{
    const struct observation *observation = context;
    return slot < observation->pool->lots.count &&
           !filter_lot(&observation->search, observation->pool->lots.items[slot]).cause;
}

void place_observe(struct fleet *fleet, struct pool *pool, const struct demand *demand)
{
    const struct course *course = demand->courses.items;
    pool_settle(pool);
    for (size_t i = 0; i < (course ? course->parts.count : 1); i++) {
        const struct demand *part = course ? &course->parts.items[i] : demand;
        struct pack_want want = score_want(part, pool, 1);
        packer_observe(pool->packer, &want, part->members, accepts,
                       &(struct observation){{fleet, part, HORIZON_EVER}, pool});
    }
}
