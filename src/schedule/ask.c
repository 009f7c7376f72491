#include "schedule/ask.h"

#include "schedule/reservation.h"
#include "schedule/transition.h"

void ask_make_for(struct ask *ask, struct scheduler *scheduler, struct line *line,
                  struct prospect *prospect, struct allocation *allocation)
{
    const struct line_key *key = &line->key;
    struct board *board = &scheduler->boards[prospect->group];
    struct account *leaf = accounts_of(&board->accounts, key->consumer);
    bool is_limited = key->time_limit_ms != REQUEST_UNSET;
    *ask = (struct ask){
        .scheduler = scheduler,
        .board = board,
        .line = line,
        .prospect = prospect,
        .allocation = allocation,
        /* Growth comes after all who have come, so that it is overtaken by none. */
        .stake = {leaf, key->priority, key->is_growth ? INT64_MAX : allocation->stake.arrival,
                  ticket_reserved_at_ms(&allocation->ticket), prospect->need, key->is_preemptible},
        .tier = rights_tier(leaf, &prospect->need),
        .ends_at_ms = key->is_growth ? allocation->ends_at_ms
                      : is_limited   ? scheduler->now_ms + key->time_limit_ms
                                     : INT64_MAX,
        .search = {&scheduler->fleet, &key->shape->demand, HORIZON_NOW, reservation_narrow, ask},
    };
}

struct obstacle ask_obstacle(const struct ask *ask, const struct assets *charge)
{
    const struct accounts *accounts = &ask->board->accounts;
    struct obstacle obstacle = {0};
    if (!ask->stake.is_preemptible)
        obstacle = accounts_admit(accounts, ask->stake.account, BOOK_UNPREEMPTIBLE, charge);
    return obstacle.kind ? obstacle
                         : accounts_admit(accounts, ask->stake.account, BOOK_PLANNED, charge);
}

static struct scan *scan_of(const struct scheduler *scheduler, struct prospect *prospect,
                            enum horizon horizon)
{
    if (prospect->round != scheduler->round)
        memset(prospect->scans, 0, sizeof(prospect->scans));
    prospect->round = scheduler->round;
    return &prospect->scans[horizon];
}

static const lot_array *open_lots(const struct scheduler *scheduler, const struct shape *shape,
                                  const struct prospect *prospect)
{
    return &scheduler->fleet.pools[prospect->group].open[demand_has_gpus(&shape->demand)];
}

bool ask_may_find(struct scheduler *scheduler, const struct shape *shape, struct prospect *prospect)
{
    const lot_array *lots = open_lots(scheduler, shape, prospect);
    struct scan *scan = scan_of(scheduler, prospect, HORIZON_NOW);
    if (scan->failed_at > lots->count)
        return false;
    struct search search = {&scheduler->fleet, &shape->demand, HORIZON_NOW};
    scheduler->found.count = 0;
    if (place_find(&search, lots, &scan->cursor, shape->demand.members, &scheduler->found) >=
        shape->demand.members)
        return true;
    scan->failed_at = lots->count + 1;
    return false;
}

int64_t ask_find(struct ask *ask, enum horizon horizon, lot_array *found)
{
    ask->search.horizon = horizon;
    return place_find(&ask->search, open_lots(ask->scheduler, ask->line->key.shape, ask->prospect),
                      &scan_of(ask->scheduler, ask->prospect, horizon)->cursor,
                      ask->search.demand->members, found);
}

bool ask_choose(struct ask *ask, struct offer *offer)
{
    int64_t members = ask->search.demand->members;
    struct assets charge = {0};
    offer->grants = memory_zeroed((size_t)members, sizeof(*offer->grants));
    place_choose(&ask->search, &offer->lots, offer->grants);
    for (int64_t i = 0; i < members; i++)
        assets_add(&charge, &offer->grants[i].amount, 1);
    return !ask_obstacle(ask, &charge).kind;
}

void ask_accept(struct ask *ask, struct offer *offer)
{
    transition_hold(ask->scheduler, job_of(ask->allocation), ask->board, offer->grants,
                    ask->search.demand->members);
    free(offer->grants);
    offer->grants = NULL;
}

bool ask_take_idle(struct ask *ask)
{
    int64_t members = ask->search.demand->members;
    if (!ask_may_find(ask->scheduler, ask->line->key.shape, ask->prospect) ||
        ask_obstacle(ask, &ask->stake.size).kind || !reservation_lets_in(ask))
        return false;
    struct offer offer = {0};
    bool has_room = ask_find(ask, HORIZON_NOW, &offer.lots) >= members && ask_choose(ask, &offer);
    if (has_room)
        ask_accept(ask, &offer);
    offer_free(&offer, members);
    return has_room;
}

void offer_free(struct offer *offer, int64_t members)
{
    for (int64_t i = 0; offer->grants && i < members; i++)
        grant_free(&offer->grants[i]);
    free(offer->grants);
    ARRAY_FREE(&offer->lots);
}
