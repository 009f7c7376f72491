#include "schedule/reservation.h"

#include "schedule/ask.h"

enum {
    /* Of one consumer's lines, so many are protected at a time. The rest come to the front. */
    FRONT_LINES = 16
};

void reservation_drop(struct line *line)
{
    struct reservation *reservation = line->reservation;
    if (!reservation)
        return;
    ARRAY_EACH (earmark, &reservation->earmarks)
        list_remove(&earmark->link);
    ARRAY_FREE(&reservation->earmarks);
    list_remove(&reservation->link);
    free(reservation);
    line->reservation = NULL;
}

static void set_public(struct reservation *reservation, bool is_public)
{
    reservation->is_public = is_public;
    list_remove(&reservation->link);
    if (is_public && reservation->obstacle.kind)
        list_append(&reservation->board->quota_reservations, &reservation->link);
}

void reservation_review(struct line *line)
{
    struct reservation *reservation = line->reservation;
    const struct accounts *accounts = &reservation->board->accounts;
    const struct stake *stake = &reservation->stake;
    reservation->tier = rights_tier(stake->account, &stake->size);
    if (!shape_prospect(line->key.shape, accounts->group) ||
        !rights_is_in_scale(stake->account, &stake->size))
        reservation_drop(line);
    else if (reservation->tier == TIER_BEYOND)
        set_public(reservation, false);
}

static bool is_feasible(const struct reservation *reservation)
{
    return reservation->earmarks.count || reservation->obstacle.kind;
}

/* The ask's reservation, made anew once in a cycle while there is time; NULL if it has one that is
 * in another group and of use. */
static struct reservation *renew(const struct ask *ask)
{
    struct scheduler *scheduler = ask->scheduler;
    struct reservation *old = ask->line->reservation;
    if (old && old->board != ask->board && is_feasible(old))
        return NULL;
    if (old && old->board == ask->board &&
        (old->made_in == scheduler->cycle || scheduler->patience <= 0))
        return old;
    lot_array former = {0};
    for (size_t i = 0; old && old->board == ask->board && i < old->earmarks.count; i++)
        ARRAY_PUSH(&former, old->earmarks.items[i].lot);
    bool was_public = old && old->is_public && old->board == ask->board;
    reservation_drop(ask->line);
    struct reservation *reservation = ask->line->reservation = MEMORY_NEW(struct reservation);
    *reservation = (struct reservation){ask->board,         ask->stake,
                                        ask->search.demand, ask->allocation->traits,
                                        ask->tier,          .made_in = scheduler->cycle};
    list_init(&reservation->link);
    scheduler->patience -= reservation_forecast(reservation, ask, &former);
    ARRAY_EACH (earmark, &reservation->earmarks)
        list_append(&earmark->lot->earmarks, &earmark->link);
    set_public(reservation, was_public && ask->tier != TIER_BEYOND);
    ARRAY_FREE(&former);
    return reservation;
}

static bool is_ahead(const struct stake *stake, const struct stake *of)
{
    return stake_urgency(stake) != stake_urgency(of) ? stake_urgency(stake) > stake_urgency(of)
                                                     : stake->arrival < of->arrival;
}

static bool line_is_ahead(const struct line *line, const struct stake *of)
{
    return is_ahead(&line_head(line)->stake, of);
}

/* The consumer's first lines that are no larger than its entitlement, in order. */
static const line_array *front_of(const struct ask *ask)
{
    struct tenant *tenant = board_tenant(ask->board, ask->stake.account);
    const struct accounts *accounts = &ask->board->accounts;
    line_array *front = &tenant->front;
    if (tenant->front_in == ask->scheduler->round)
        return front;
    tenant->front_in = ask->scheduler->round;
    front->count = 0;
    const struct list *lines = &ask->scheduler->lines.by_consumer[ask->line->key.consumer->index];
    LIST_EACH (struct line, line, lines, link) {
        const struct prospect *prospect = shape_prospect(line->key.shape, accounts->group);
        if (!line_head(line) || line->key.is_growth || !prospect ||
            !rights_is_in_scale(ask->stake.account, &prospect->need))
            continue;
        size_t at = front->count;
        ARRAY_PUSH(front, line);
        for (; at && line_is_ahead(line, &line_head(front->items[at - 1])->stake); at--)
            front->items[at] = front->items[at - 1];
        front->items[at] = line;
        front->count -= front->count > FRONT_LINES;
    }
    return front;
}

/* False if the line has no head that is ahead of the ask. */
static bool ask_ahead(struct ask *other, const struct ask *ask, struct line *line)
{
    if (line == ask->line || !line_head(line) || !line_is_ahead(line, &ask->stake))
        return false;
    ask_make(other, ask->scheduler, line, shape_prospect(line->key.shape, ask->prospect->group));
    return true;
}

void reservation_publish(struct ask *ask)
{
    if (ask->line->key.is_growth || ask->allocation->ticket.deadline_ms <= ask->scheduler->now_ms)
        return;
    bool is_first = true;
    ARRAY_EACH (line, front_of(ask)) {
        struct ask other;
        const struct reservation *ahead =
            is_first && ask_ahead(&other, ask, *line) ? renew(&other) : NULL;
        is_first &= !ahead || !is_feasible(ahead);
    }
    struct reservation *reservation = is_first ? renew(ask) : ask->line->reservation;
    if (reservation && reservation->board == ask->board)
        set_public(reservation, is_first);
}

bool reservation_is_yielded_to(const struct reservation *reservation, const struct member *member)
{
    return !member->is_stuck &&
           rights_may_overtake(&reservation->board->accounts, &reservation->stake,
                               &member->allocation->stake, &(struct assets){0});
}

static bool yields(const struct ask *ask, const struct stake *waiting)
{
    struct stake work = ask->stake;
    work.since_ms = INT64_MAX;
    if (ask->line->key.is_growth) {
        work = ask->allocation->stake;
        assets_add(&work.size, &ask->stake.size, 1);
    }
    return rights_may_overtake(&ask->board->accounts, waiting, &work, &ask->stake.size);
}

static bool binds(const struct reservation *reservation, const struct ask *ask)
{
    const struct stake *stake = &reservation->stake;
    bool is_first;
    if (stake->account == ask->stake.account)
        is_first = is_ahead(stake, &ask->stake);
    else if (reservation->tier != ask->tier)
        is_first = reservation->is_public && reservation->tier < ask->tier;
    else
        is_first = reservation->is_public && stake->arrival < ask->stake.arrival;
    bool is_gone_in_time =
        reservation->starts_by_ms != INT64_MAX && ask->ends_at_ms <= reservation->starts_by_ms;
    /* The reservation may count on the memory of one that is swapped out, and so on its return. */
    return is_first && !is_gone_in_time && !job_is_swapped(job_of(ask->allocation)) &&
           !yields(ask, stake);
}

static bool shuts_out(const struct reservation *reservation, struct ask *ask)
{
    const struct obstacle *obstacle = &reservation->obstacle;
    if (!obstacle->kind || (obstacle->book == BOOK_UNPREEMPTIBLE && ask->stake.is_preemptible))
        return false;
    unsigned reach = obstacle->kind == OBSTACLE_UNPREEMPTIBLE
                         ? account_is_under(ask->stake.account, obstacle->account) *
                               assets_present(&ask->stake.size)
                         : account_reach(ask->stake.account, obstacle->account, obstacle->book,
                                         &ask->stake.size);
    if (!(reach & obstacle->assets) || !binds(reservation, ask))
        return false;
    ask->bound_by = reservation;
    return true;
}

bool reservation_lets_in(struct ask *ask)
{
    ARRAY_EACH (line, front_of(ask)) {
        struct ask other;
        if (ask_ahead(&other, ask, *line) && !yields(ask, &other.stake))
            renew(&other);
    }
    return reservation_admits(ask);
}

bool reservation_admits(struct ask *ask)
{
    ARRAY_EACH (line, front_of(ask)) {
        const struct reservation *reservation = (*line)->reservation;
        if (reservation && reservation->board == ask->board && shuts_out(reservation, ask))
            return false;
    }
    LIST_EACH (struct reservation, reservation, &ask->board->quota_reservations, link) {
        if (shuts_out(reservation, ask))
            return false;
    }
    return true;
}

/* What the lot will have beyond the reservation's need, when that can start. */
static void find_spare(struct room *spare, const struct earmark *earmark)
{
    const struct reservation *reservation = earmark->reservation;
    room_of(spare, earmark->lot, HORIZON_SOON);
    ARRAY_EACH (grant, &earmark->lot->grants) {
        const struct member *member = member_of(*grant);
        bool ends =
            reservation->starts_by_ms != INT64_MAX &&
            allocation_expected_end(member->allocation, reservation->board->fleet->now_ms) <=
                reservation->starts_by_ms;
        if (member->grant.is_in[TENSE_PLANNED] &&
            (ends || reservation_is_yielded_to(reservation, member)))
            room_give_back(spare, *grant);
    }
    LIST_EACH (struct earmark, other, &earmark->lot->earmarks, link) {
        if (other->reservation == reservation)
            room_set_aside(spare, other->part, other->members);
    }
}

/* Whether the search could take something from it that is not an amount, and so cannot be set
 * aside.
 */
static bool contends(const struct earmark *earmark, const struct search *search)
{
    const struct needs *theirs = earmark->part->needs, *ours = search->demand->needs;
    bool does = traits_contend(&earmark->reservation->traits, search_traits(search));
    for (size_t i = 0; theirs && ours && i < theirs->reserves.count; i++) {
        ARRAY_EACH (usage, &ours->reserves)
            does |= usage->resource == theirs->reserves.items[i].resource;
    }
    return does || (theirs && (theirs->seating.is_exact || theirs->needs_links) &&
                    (theirs->needs_links ? demand_has_gpus(search->demand)
                                         : !theirs->seating.is_wish || theirs->seating.whole));
}

void reservation_narrow(const struct search *search, const struct lot *lot, struct room *room)
{
    struct ask *ask = search->context;
    LIST_EACH (struct earmark, earmark, &lot->earmarks, link) {
        if (!binds(earmark->reservation, ask))
            continue;
        struct room spare;
        int64_t before = room_members(room, search->demand);
        find_spare(&spare, earmark);
        room_meet(room, &spare);
        if (contends(earmark, search))
            room->cpu_milli = 0;
        if (room_members(room, search->demand) < before)
            ask->bound_by = earmark->reservation;
    }
}
