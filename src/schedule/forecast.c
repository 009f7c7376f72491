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

/* Offers the lot for one more member, if it could ever have room for that. */
static void offer_lot(struct forecast *forecast, struct lot *lot)
{
    const struct demand *demand = forecast->search.demand;
    int64_t members = lot->count + 1;
    struct room room;
    room_of(&room, lot, HORIZON_SOON);
    forecast->ending.all.count = 0;
    forecast->work += (int64_t)lot->grants.count;
    ARRAY_EACH (grant, &lot->grants) {
        const struct member *member = member_of(*grant);
        if (member->is_in[TENSE_PLANNED] &&
            reservation_is_yielded_to(forecast->reservation, member))
            room_give_back(&room, *grant);
        else if (member->is_in[TENSE_PLANNED])
            heap_push(
                &forecast->ending,
                (struct heap_item){
                    {member->is_stuck ? (double)INT64_MAX : (double)member->allocation->ends_at_ms},
                    *grant});
    }
    double shortfall = shortfall_of(&room, lot, demand, members);
    double at_ms = 0;
    while (room_members(&room, demand) < members) {
        if (!heap_top(&forecast->ending))
            return;
        struct heap_item ending = heap_pop(&forecast->ending);
        room_give_back(&room, ending.value);
        at_ms = ending.keys[0];
    }
    /* Of equals, one that it has already, and then the first. */
    heap_push(&forecast->lots, (struct heap_item){{count_rivals(lot, forecast->reservation), at_ms,
                                                   shortfall + 1e-15 * (double)forecast->work},
                                                  lot});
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
            ARRAY_PUSH(&reservation->earmarks,
                       (struct earmark){.reservation = reservation, .lot = lot});
        if (time_of(best.keys[1]) > reservation->starts_by_ms)
            reservation->starts_by_ms = time_of(best.keys[1]);
        if (members + 1 < reservation->demand->members)
            offer_lot(forecast, lot);
    }
    ARRAY_EACH (earmark, &reservation->earmarks)
        earmark->members = earmark->lot->count;
    return members == reservation->demand->members;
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
            heap_push(&forecast->ending,
                      (struct heap_item){{yields ? 0 : (double)work->ends_at_ms}, work});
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
        reservation, {fleet, reservation->demand, HORIZON_SOON}, .serial = ++fleet->searches};
    int64_t at_ms = 0;
    gather(&forecast, ask, former);
    reservation->obstacle = find_obstacle(ask);
    if (!choose_lots(&forecast) ||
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
