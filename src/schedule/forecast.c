/* Where and when a blocked request can expect to start, going by the time limits of what runs. */
#include <math.h>

#include "schedule/ask.h"
#include "schedule/reservation.h"

struct forecast {
    struct reservation *reservation;
    struct search search;
    struct heap lots;   /* by when each has room for one more than its `count` */
    struct heap ending; /* scratch */
    uint64_t serial;
    int64_t work;
};

/* How much is still in the way, as parts of the lot. */
static double shortfall_of(const struct room *room, const struct lot *lot,
                           const struct demand *demand, int64_t members)
{
    struct assets need = demand_charge(demand, room->gpu_count ? room->gpus[0].size_bytes : 0);
    struct assets free = {{[ASSET_CPU] = room->cpu_milli, [ASSET_MEM] = room->mem_bytes}};
    for (size_t i = 0; i < room->gpu_count; i++)
        free.of[ASSET_GPU] += room->gpus[i].free.milli;
    double shortfall = 0;
    ASSET_EACH (asset) {
        double missing = (double)need.of[asset] * (double)members - (double)free.of[asset];
        shortfall += missing > 0 ? missing / (double)(lot->capacity.of[asset] + 1) : 0;
    }
    return shortfall;
}

static double count_rivals(const struct lot *lot, const struct reservation *reservation)
{
    double rivals = 0;
    LIST_EACH (struct earmark, earmark, &lot->earmarks, link) {
        const struct reservation *other = earmark->reservation;
        rivals += other->stake.arrival < reservation->stake.arrival &&
                  (other->is_public || other->stake.account == reservation->stake.account);
    }
    return rivals;
}

/* Sets the keys by which the lot ranks for so many members: its rivals, when it will have room, and
 * how far it is from that. False if it never will. */
static bool foresee(struct forecast *forecast, const struct search *search, struct lot *lot,
                    int64_t members, struct heap_item *outlook)
{
    const struct demand *demand = search->demand;
    int64_t now_ms = search->fleet->now_ms;
    struct room room;
    room_for(&room, search, lot);
    forecast->ending.all.count = 0;
    forecast->work += (int64_t)lot->grants.count;
    ARRAY_EACH (grant, &lot->grants) {
        const struct member *member = member_of(*grant);
        if (member->grant.is_in[TENSE_PLANNED] &&
            reservation_is_yielded_to(forecast->reservation, member))
            room_give_back(&room, *grant);
        else if (member->grant.is_in[TENSE_PLANNED])
            heap_push(&forecast->ending,
                      (struct heap_item){{member->is_stuck ? (double)INT64_MAX
                                                           : (double)allocation_expected_end(
                                                                 member->allocation, now_ms)},
                                         *grant});
    }
    double shortfall = shortfall_of(&room, lot, demand, members);
    double at_ms = 0;
    while (room_members(&room, demand) < members) {
        if (!heap_top(&forecast->ending))
            return false;
        struct heap_item ending = heap_pop(&forecast->ending);
        room_give_back(&room, ending.value);
        at_ms = ending.keys[0];
    }
    /* Of equals, one that it has already, and then the first. */
    *outlook = (struct heap_item){{count_rivals(lot, forecast->reservation), at_ms,
                                   shortfall + 1e-15 * (double)forecast->work},
                                  lot};
    return true;
}

static void offer_lot(struct forecast *forecast, struct lot *lot)
{
    struct heap_item outlook;
    if (foresee(forecast, &forecast->search, lot, lot->count + 1, &outlook))
        heap_push(&forecast->lots, outlook);
}

static void consider(struct forecast *forecast, struct lot *lot)
{
    forecast->work++;
    if (lot->counted_in == forecast->serial || !place_could_use(&forecast->search, lot))
        return;
    lot->counted_in = forecast->serial;
    lot->count = 0;
    offer_lot(forecast, lot);
}

/* In a large pool it settles for the best of a part, which is another part each time. */
static void gather(struct forecast *forecast, const struct ask *ask, const lot_array *former)
{
    struct scheduler *scheduler = ask->scheduler;
    const lot_array *lots = &ask->board->pool->lots;
    ARRAY_EACH (lot, former)
        consider(forecast, *lot);
    int64_t enough_at = INT64_MAX;
    size_t seen = 0;
    for (; seen < lots->count && forecast->work < enough_at; seen++) {
        consider(forecast, lots->items[(ask->board->next_lot + seen) % lots->count]);
        if (enough_at == INT64_MAX &&
            (int64_t)forecast->lots.all.count >= forecast->search.demand->members)
            enough_at = forecast->work + scheduler_take_leisure(scheduler);
    }
    if (seen < lots->count)
        ask->board->next_lot = (ask->board->next_lot + seen) % lots->count;
}

static int64_t time_of(double ms)
{
    return ms < 0x1p62 ? (int64_t)ms : INT64_MAX;
}

static bool choose_lots(struct forecast *forecast)
{
    struct reservation *reservation = forecast->reservation;
    int64_t members = 0;
    for (; members < reservation->demand->members && heap_top(&forecast->lots); members++) {
        struct heap_item best = heap_pop(&forecast->lots);
        struct lot *lot = best.value;
        if (!lot->count++)
            ARRAY_PUSH(&reservation->earmarks, (struct earmark){.reservation = reservation,
                                                                .lot = lot,
                                                                .part = reservation->demand});
        if (time_of(best.keys[1]) > reservation->starts_by_ms)
            reservation->starts_by_ms = time_of(best.keys[1]);
        if (members + 1 < reservation->demand->members)
            offer_lot(forecast, lot);
    }
    ARRAY_EACH (earmark, &reservation->earmarks)
        earmark->members = earmark->lot->count;
    return members == reservation->demand->members;
}

static struct search as_of_soon(const struct search *part)
{
    struct search soon = *part;
    soon.horizon = HORIZON_SOON;
    return soon;
}

/* A host that is free an hour sooner is worth a step of reach; one that nobody else awaits, more.
 */
static void appraise(void *context, const struct search *part, struct candidate *candidate)
{
    struct forecast *forecast = context;
    struct search soon = as_of_soon(part);
    struct heap_item outlook;
    forecast->work++;
    if (!candidate->count || !place_could_use(&soon, candidate->lot) ||
        !foresee(forecast, &soon, candidate->lot, 1, &outlook)) {
        candidate->count = 0;
        return;
    }
    double hours = fmax(0, outlook.keys[1] - (double)part->fleet->now_ms) / 3.6e6;
    candidate->wish = 1000 * outlook.keys[0] + fmin(hours, 100) + round(16 * outlook.keys[2]) / 16;
}

/* For members that constrain each other: they are arranged as if the hosts were empty. */
static bool arrange_lots(struct forecast *forecast, const struct ask *ask)
{
    struct reservation *reservation = forecast->reservation;
    struct search ever = forecast->search;
    struct choice choice = {0};
    ever.horizon = HORIZON_EVER;
    ever.widest = ask->search.widest;
    ever.sourcing = &(struct sourcing){appraise, NULL, forecast};
    bool ok = place_choose_in(&ever, ask->board->pool, &choice);
    ARRAY_EACH (berth, &choice.arrangement.berths) {
        struct search part = forecast->search;
        struct heap_item outlook = {{0, (double)INT64_MAX}};
        part.demand = berth->part;
        foresee(forecast, &part, berth->lot, berth->members, &outlook);
        if (time_of(outlook.keys[1]) > reservation->starts_by_ms)
            reservation->starts_by_ms = time_of(outlook.keys[1]);
        ARRAY_PUSH(&reservation->earmarks, (struct earmark){.reservation = reservation,
                                                            .lot = berth->lot,
                                                            .part = berth->part,
                                                            .members = berth->members});
    }
    choice_free(&choice);
    return ok;
}

/* The group's capacity is an obstacle of its own only where some of it is set apart and idle.
 * Otherwise it is that the hosts are full, which the earmarks see to. */
static struct obstacle find_obstacle(const struct ask *ask)
{
    struct obstacle obstacle = ask_obstacle(ask, &ask->stake.size);
    if (obstacle.kind != OBSTACLE_CAPACITY)
        return obstacle;
    const struct account *root = obstacle.account;
    ASSET_EACH (asset) {
        if (account_charge(root, obstacle.book, asset) == root->used[obstacle.book].of[asset]) {
            obstacle.assets &= ~ASSET_BIT(asset);
            obstacle.excess.of[asset] = 0;
        }
    }
    return obstacle.assets ? obstacle : (struct obstacle){0};
}

/* When its own consumer's work will have made up the obstacle's excess. False if it never could. */
static bool outlast(struct forecast *forecast, const struct ask *ask, int64_t *at_ms)
{
    const struct obstacle *obstacle = &forecast->reservation->obstacle;
    struct assets excess = obstacle->excess;
    forecast->ending.all.count = 0;
    LIST_EACH (struct rung, rung, &board_tenant(ask->board, ask->stake.account)->rungs, link) {
        LIST_EACH (struct allocation, work, &rung->allocations, link) {
            forecast->work++;
            if (obstacle->book == BOOK_UNPREEMPTIBLE && work->stake.is_preemptible)
                continue;
            bool yields = rights_may_overtake(&ask->board->accounts, &ask->stake, &work->stake,
                                              &(struct assets){0});
            heap_push(
                &forecast->ending,
                (struct heap_item){
                    {yields ? 0 : (double)allocation_expected_end(work, ask->scheduler->now_ms)},
                    work});
        }
    }
    while (assets_present(&excess) && heap_top(&forecast->ending)) {
        struct heap_item ending = heap_pop(&forecast->ending);
        assets_add(&excess, &((struct allocation *)ending.value)->stake.size, -1);
        *at_ms = time_of(ending.keys[0]);
    }
    if (!assets_present(&excess))
        return true;
    /* Other consumers' work could still make way, but for their guarantees nothing will. */
    *at_ms = INT64_MAX;
    return obstacle->book != BOOK_UNPREEMPTIBLE;
}

int64_t reservation_forecast(struct reservation *reservation, const struct ask *ask,
                             const lot_array *former)
{
    struct fleet *fleet = &ask->scheduler->fleet;
    struct forecast forecast = {
        reservation,
        {fleet, reservation->demand, HORIZON_SOON, .traits = &reservation->traits},
        .serial = ++fleet->searches};
    struct ask own = *ask;
    int64_t at_ms = 0;
    if (!ask_has_quota(&own, NULL)) /* it could not use any room that it kept */
        return 1;
    bool is_additive = place_is_additive(fleet, reservation->demand);
    if (is_additive)
        gather(&forecast, ask, former);
    reservation->obstacle = find_obstacle(ask);
    if (!(is_additive ? choose_lots(&forecast) : arrange_lots(&forecast, ask)) ||
        (reservation->obstacle.kind && !outlast(&forecast, ask, &at_ms))) {
        reservation->earmarks.count = 0;
        reservation->obstacle = (struct obstacle){0};
    }
    if (at_ms > reservation->starts_by_ms)
        reservation->starts_by_ms = at_ms;
    heap_free(&forecast.lots);
    heap_free(&forecast.ending);
    return forecast.work;
}
