#include "schedule/ask.h"

#include "schedule/quotas.h"
#include "schedule/reservation.h"
#include "schedule/transition.h"

/* One that grows needs to know all its hosts only if they constrain the next. */
static const machine_array *list_kin(struct scheduler *scheduler,
                                     const struct allocation *allocation, bool needs_all)
{
    const member_array *lists[] = {&allocation->holds, &allocation->members};
    machine_array *kin = &scheduler->kin;
    kin->count = 0;
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t i = lists[list]->count; i-- > 0 && (needs_all || !kin->count);) {
            const struct member *member = lists[list]->items[i];
            if (member->grant.is_in[TENSE_PLANNED] && !member->is_stuck)
                ARRAY_PUSH(kin, member->grant.machine);
        }
    }
    return kin->count ? kin : NULL;
}

void ask_make_for(struct ask *ask, struct scheduler *scheduler, struct line *line,
                  struct prospect *prospect, struct allocation *allocation)
{
    const struct line_key *key = &line->key;
    struct board *board = &scheduler->boards[prospect->group];
    struct account *leaf = &board->accounts.all[line->account];
    bool is_limited = key->time_limit_ms != REQUEST_UNSET;
    *ask = (struct ask){
        .scheduler = scheduler,
        .board = board,
        .line = line,
        .prospect = prospect,
        .allocation = allocation,
        /* Growth comes after all who have come, so that it is overtaken by none. */
        .stake = {leaf, key->priority, key->is_growth ? INT64_MAX : allocation->stake.arrival,
                  ticket_reserved_at_ms(&allocation->ticket), prospect->need, key->is_preemptible,
                  allocation->stake.is_best_effort, allocation->stake.is_interactive},
        .tier = rights_tier(leaf, &prospect->need),
        .ends_at_ms = key->is_growth ? allocation->ends_at_ms
                      : is_limited   ? scheduler->now_ms + key->time_limit_ms
                                     : INT64_MAX,
        .search = {&scheduler->fleet, &key->shape->demand, HORIZON_NOW, reservation_narrow, ask,
                   &allocation->traits,
                   .opens_to_ms = scheduler->now_ms - allocation->ticket.since_ms,
                   .widest = prospect->widest},
    };
    if (key->is_growth)
        ask->search.kin =
            list_kin(scheduler, allocation, demand_minds_all_kin(&key->shape->demand));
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
    const struct demand *demand = &shape->demand;
    return &scheduler->fleet.pools[prospect->group]
                .open[demand_has_gpus(demand) && !demand->courses.count];
}

bool ask_may_find(struct scheduler *scheduler, const struct shape *shape, struct prospect *prospect)
{
    const lot_array *lots = open_lots(scheduler, shape, prospect);
    struct scan *scan = scan_of(scheduler, prospect, HORIZON_NOW);
    if (scan->failed_at > lots->count)
        return false;
    const struct demand *demand = &shape->demand;
    struct search search = {&scheduler->fleet, demand, HORIZON_NOW, .widest = prospect->widest};
    struct choice choice = {0};
    scheduler->found.count = 0;
    bool may = demand->courses.count || place_find(&search, lots, &scan->cursor, demand->members,
                                                   &scheduler->found) >= demand->members;
    if (may && !place_is_additive(&scheduler->fleet, demand)) {
        may = scan->found_in_round || place_choose(&search, lots, &choice);
        scan->found_in_round = may;
        choice_free(&choice);
    }
    scan->failed_at = may ? 0 : lots->count + 1;
    return may;
}

int64_t ask_find(struct ask *ask, enum horizon horizon, lot_array *found)
{
    ask->search.horizon = horizon;
    return place_find(&ask->search, open_lots(ask->scheduler, ask->line->key.shape, ask->prospect),
                      &scan_of(ask->scheduler, ask->prospect, horizon)->cursor,
                      ask->search.demand->members, found);
}

bool ask_has_quota(struct ask *ask, struct buffer *why)
{
    return !ask->scheduler->governance->quotas.count ||
           quotas_review(ask->board, ask->stake.account, &ask->search, why);
}

bool ask_affords(const struct ask *ask, const struct choice *choice)
{
    struct assets charge = choice_charge(choice);
    return !ask_obstacle(ask, &charge).kind &&
           quotas_admit(ask->board, ask->stake.account, choice, NULL);
}

void ask_accept(struct ask *ask, struct choice *choice)
{
    transition_hold(ask->scheduler, job_of(ask->allocation), ask->board, choice);
}

bool ask_choose_idle(struct ask *ask, struct choice *choice)
{
    ask->search.horizon = HORIZON_NOW;
    if (ask_has_quota(ask, NULL) && place_choose_in(&ask->search, ask->board->pool, choice) &&
        ask_affords(ask, choice))
        return true;
    choice_free(choice);
    ARRAY_EACH (course, &ask->search.demand->courses) {
        if (course->delay_ms > ask->search.opens_to_ms)
            scheduler_wake(ask->scheduler, ask->allocation->ticket.since_ms + course->delay_ms);
    }
    return false;
}

bool ask_take_idle(struct ask *ask)
{
    struct choice choice = {0};
    if (!ask_may_find(ask->scheduler, ask->line->key.shape, ask->prospect) ||
        ask_obstacle(ask, &ask->stake.size).kind || !reservation_lets_in(ask) ||
        !ask_choose_idle(ask, &choice))
        return false;
    ask_accept(ask, &choice);
    return true;
}
