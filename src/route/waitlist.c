/*     line (a kind) ── lane (a party) ── waiter, waiter, ...
 *       │ reach
 *     station (an instance): its turns, and whether it may have room
 *
 * A station is open from any news of room until an invited waiter finds none there. An open station
 * invites the waiter whose turn it is, unless an invited waiter could already take that room. So
 * those who compete leave one at a time, and each is charged before the next is picked.
 *
 * Invariant, outside the lock: every open station is in the reach of an invited waiter. */
#include "route/waitlist.h"

struct waitlist_station {
    uint32_t row;
    struct turns turns;
    struct list link;  /* in `open` */
    uint64_t news;     /* the last that opened it */
    size_t line_count; /* that reach it */
    int64_t unwanted_since_us;
};

struct waitlist_line {
    uint64_t kind;
    struct route_rows reach;
    struct map lanes_by_party;
    struct list lanes;
    struct list link;
    struct waiter *surveyor; /* or NULL */
};

struct waitlist_lane {
    struct party *party;
    struct waitlist_line *line;
    struct list waiters;
    size_t count;
    struct list link;
};

static struct slice kind_key(const uint64_t *kind)
{
    return (struct slice){(const char *)kind, sizeof(*kind)};
}

static struct slice party_key(struct party *const *party)
{
    return (struct slice){(const char *)party, sizeof(struct party *)};
}

static struct waiter *first_of(const struct waitlist_lane *lane)
{
    return CONTAINER_OF(lane->waiters.next, struct waiter, in_lane);
}

void waitlist_init(struct waitlist *waitlist, void (*ring)(void *owner))
{
    *waitlist = (struct waitlist){.ring = ring};
    list_init(&waitlist->lines);
    list_init(&waitlist->open);
    list_init(&waitlist->called);
    list_init(&waitlist->invited);
    pthread_mutex_init(&waitlist->lock, NULL);
}

void waitlist_free(struct waitlist *waitlist)
{
    ARRAY_EACH (station, &waitlist->stations) {
        turns_free(&(*station)->turns);
        free(*station);
    }
    ARRAY_FREE(&waitlist->stations);
    map_free(&waitlist->lines_by_kind);
    parties_free(&waitlist->parties);
    pthread_mutex_destroy(&waitlist->lock);
}

static struct waitlist_station *station_at(struct waitlist *waitlist, uint32_t row)
{
    while (waitlist->stations.count <= row) {
        struct waitlist_station *station = MEMORY_NEW(struct waitlist_station);
        station->row = (uint32_t)waitlist->stations.count;
        list_init(&station->link);
        ARRAY_PUSH(&waitlist->stations, station);
    }
    return waitlist->stations.items[row];
}

static void open_station(struct waitlist *waitlist, struct waitlist_station *station)
{
    station->news = ++waitlist->news;
    if (station->line_count && list_is_empty(&station->link))
        list_append(&waitlist->open, &station->link);
}

static void set_reach(struct waitlist *waitlist, struct waitlist_line *line,
                      const struct route_rows *reach)
{
    ROUTE_ROWS_EACH (row, reach) {
        if (route_rows_has(&line->reach, row))
            continue;
        struct waitlist_station *station = station_at(waitlist, row);
        if (!station->line_count++ &&
            waitlist->now_us - station->unwanted_since_us > WAITLIST_FORGIVE_AFTER_US)
            turns_forgive(&station->turns);
        open_station(waitlist, station);
    }
    ROUTE_ROWS_EACH (row, &line->reach) {
        struct waitlist_station *station = station_at(waitlist, row);
        if (!route_rows_has(reach, row) && !--station->line_count) {
            station->unwanted_since_us = waitlist->now_us;
            list_remove(&station->link);
        }
    }
    line->reach.words.count = 0;
    route_rows_add_all(&line->reach, reach);
}

static void call(struct waitlist *waitlist, struct waiter *waiter)
{
    if (list_is_empty(&waiter->in_called)) {
        list_append(&waitlist->called, &waiter->in_called);
        waitlist->ring(waiter->owner);
    }
}

static void call_surveyor(struct waitlist *waitlist, struct waitlist_line *line)
{
    line->surveyor = first_of(CONTAINER_OF(line->lanes.next, struct waitlist_lane, link));
    call(waitlist, line->surveyor);
}

static void hold_contest(struct waitlist *waitlist, uint32_t row)
{
    contest_open(&waitlist->contest);
    LIST_EACH (struct waitlist_line, line, &waitlist->lines, link) {
        if (!route_rows_has(&line->reach, row))
            continue;
        LIST_EACH (struct waitlist_lane, lane, &line->lanes, link)
            contest_enter(&waitlist->contest, lane->party, first_of(lane), first_of(lane)->number);
    }
}

/* Restores the invariant. */
static void invite_and_unlock(struct waitlist *waitlist)
{
    struct route_rows spoken_for = {0};
    LIST_EACH (struct waiter, waiter, &waitlist->invited, in_invited)
        route_rows_add_all(&spoken_for, &waiter->lane->line->reach);
    LIST_EACH (struct waitlist_station, station, &waitlist->open, link) {
        if (route_rows_has(&spoken_for, station->row))
            continue;
        hold_contest(waitlist, station->row);
        struct waiter *waiter = turns_pick(&station->turns, &waitlist->contest);
        waiter->row = station->row;
        list_append(&waitlist->invited, &waiter->in_invited);
        route_rows_add_all(&spoken_for, &waiter->lane->line->reach);
        call(waitlist, waiter);
    }
    pthread_mutex_unlock(&waitlist->lock);
    route_rows_free(&spoken_for);
}

void waitlist_govern(struct waitlist *waitlist, const struct consumer_tree *tree, uint32_t plan)
{
    pthread_mutex_lock(&waitlist->lock);
    parties_adopt(&waitlist->parties, tree, plan);
    pthread_mutex_unlock(&waitlist->lock);
}

size_t waitlist_count_of(struct waitlist *waitlist, const char *consumer)
{
    if (waitlist_is_empty(waitlist))
        return 0;
    pthread_mutex_lock(&waitlist->lock);
    const struct party *party = map_get(&waitlist->parties.by_path, slice_of(consumer));
    size_t count = party ? party->own_count : 0;
    pthread_mutex_unlock(&waitlist->lock);
    return count;
}

void waitlist_visit_demand(struct waitlist *waitlist,
                           void (*visit)(void *context, uint32_t row, const char *consumer,
                                         size_t count),
                           void *context)
{
    pthread_mutex_lock(&waitlist->lock);
    LIST_EACH (struct waitlist_line, line, &waitlist->lines, link) {
        LIST_EACH (struct waitlist_lane, lane, &line->lanes, link) {
            ROUTE_ROWS_EACH (row, &line->reach)
                visit(context, row, lane->party->path, lane->count);
        }
    }
    pthread_mutex_unlock(&waitlist->lock);
}

bool waitlist_may_pass(struct waitlist *waitlist, uint64_t kind, struct route_rows *reserved)
{
    pthread_mutex_lock(&waitlist->lock);
    bool may_pass = !map_get(&waitlist->lines_by_kind, kind_key(&kind));
    if (may_pass) {
        LIST_EACH (struct waitlist_line, line, &waitlist->lines, link)
            route_rows_add_all(reserved, &line->reach);
    }
    pthread_mutex_unlock(&waitlist->lock);
    return may_pass;
}

static struct waitlist_lane *lane_of(struct waitlist *waitlist, uint64_t kind, struct party *party)
{
    struct waitlist_line *line = map_get(&waitlist->lines_by_kind, kind_key(&kind));
    if (!line) {
        line = MEMORY_NEW(struct waitlist_line);
        line->kind = kind;
        list_init(&line->lanes);
        list_append(&waitlist->lines, &line->link);
        map_put(&waitlist->lines_by_kind, kind_key(&line->kind), line);
    }
    struct waitlist_lane *lane = map_get(&line->lanes_by_party, party_key(&party));
    if (!lane) {
        lane = MEMORY_NEW(struct waitlist_lane);
        *lane = (struct waitlist_lane){party, line};
        list_init(&lane->waiters);
        list_append(&line->lanes, &lane->link);
        map_put(&line->lanes_by_party, party_key(&lane->party), lane);
    }
    return lane;
}

static void remove_line(struct waitlist *waitlist, struct waitlist_line *line)
{
    set_reach(waitlist, line, &(struct route_rows){0});
    route_rows_free(&line->reach);
    map_free(&line->lanes_by_party);
    list_remove(&line->link);
    map_remove(&waitlist->lines_by_kind, kind_key(&line->kind));
    free(line);
}

/* Safe to repeat. */
static void take_out(struct waitlist *waitlist, struct waiter *waiter)
{
    struct waitlist_lane *lane = waiter->lane;
    list_remove(&waiter->in_called);
    if (!lane)
        return;
    struct waitlist_line *line = lane->line;
    waiter->lane = NULL;
    list_remove(&waiter->in_lane);
    list_remove(&waiter->in_party);
    list_remove(&waiter->in_invited);
    party_count_out(waiter->party);
    waitlist->count--;
    lane->count--;
    if (list_is_empty(&lane->waiters)) {
        list_remove(&lane->link);
        map_remove(&line->lanes_by_party, party_key(&lane->party));
        free(lane);
    }
    if (list_is_empty(&line->lanes))
        remove_line(waitlist, line);
    else if (line->surveyor == waiter)
        call_surveyor(waitlist, line);
}

static void put_in(struct waitlist *waitlist, struct waiter *waiter, uint64_t kind,
                   struct party *party)
{
    *waiter = (struct waiter){waiter->owner, party, lane_of(waitlist, kind, party),
                              .number = waitlist->arrivals++};
    list_init(&waiter->in_called);
    list_init(&waiter->in_invited);
    list_append(&waiter->lane->waiters, &waiter->in_lane);
    list_append(&party->waiters, &waiter->in_party);
    waitlist->count++;
    waiter->lane->count++;
    struct waitlist_line *line = waiter->lane->line;
    if (!line->reach.words.count && !line->surveyor)
        call_surveyor(waitlist, line);
}

bool waitlist_join(struct waitlist *waitlist, struct waiter *waiter, uint64_t kind,
                   const char *consumer, size_t limit)
{
    pthread_mutex_lock(&waitlist->lock);
    struct party *party = parties_get(&waitlist->parties, slice_of(consumer));
    party_count_in(party);
    struct party *loser = waitlist->count < limit ? NULL : party_most_crowded(party);
    if (loser == party) {
        party_count_out(party);
    } else {
        put_in(waitlist, waiter, kind, party);
        if (loser) {
            struct waiter *newest = CONTAINER_OF(loser->waiters.previous, struct waiter, in_party);
            take_out(waitlist, newest);
            call(waitlist, newest);
        }
    }
    invite_and_unlock(waitlist);
    return loser != party;
}

void waitlist_leave(struct waitlist *waitlist, struct waiter *waiter)
{
    if (!waiter->party)
        return;
    pthread_mutex_lock(&waitlist->lock);
    take_out(waitlist, waiter);
    waiter->party = NULL;
    invite_and_unlock(waitlist);
}

void waitlist_note_room(struct waitlist *waitlist, uint32_t row)
{
    if (waitlist_is_empty(waitlist))
        return;
    pthread_mutex_lock(&waitlist->lock);
    open_station(waitlist, station_at(waitlist, row));
    invite_and_unlock(waitlist);
}

void waitlist_review(struct waitlist *waitlist, int64_t now_us)
{
    pthread_mutex_lock(&waitlist->lock);
    waitlist->now_us = now_us;
    LIST_EACH (struct waitlist_line, line, &waitlist->lines, link) {
        if (!line->surveyor)
            call_surveyor(waitlist, line);
    }
    ARRAY_EACH (station, &waitlist->stations)
        open_station(waitlist, *station);
    invite_and_unlock(waitlist);
}

void waitlist_collect(struct waitlist *waitlist, const void *owner,
                      void (*visit)(struct waiter *waiter))
{
    pthread_mutex_lock(&waitlist->lock);
    LIST_EACH (struct waiter, waiter, &waitlist->called, in_called) {
        if (waiter->owner == owner) {
            list_remove(&waiter->in_called);
            visit(waiter);
        }
    }
    pthread_mutex_unlock(&waitlist->lock);
}

/* An invited waiter may prefer another instance, unless that has rivals whom it has not beaten. */
struct waitlist_turn waitlist_take_turn(struct waitlist *waitlist, struct waiter *waiter)
{
    pthread_mutex_lock(&waitlist->lock);
    struct waitlist_turn turn = {WAITLIST_SURVEY, waiter->row, waitlist->news};
    list_remove(&waiter->in_called);
    if (!waiter->lane) {
        turn.call = WAITLIST_DISPLACED;
    } else if (!list_is_empty(&waiter->in_invited)) {
        turn.call = WAITLIST_INVITED;
        LIST_EACH (struct waitlist_line, line, &waitlist->lines, link) {
            if (line != waiter->lane->line && !route_rows_has(&line->reach, turn.row))
                route_rows_add_all(&turn.reserved, &line->reach);
        }
    }
    pthread_mutex_unlock(&waitlist->lock);
    return turn;
}

static void close_full_stations(struct waitlist *waitlist, const struct waitlist_turn *turn,
                                const struct route_rows *reach)
{
    ROUTE_ROWS_EACH (row, reach) {
        struct waitlist_station *station = station_at(waitlist, row);
        if (station->news <= turn->news && !route_rows_has(&turn->reserved, row))
            list_remove(&station->link);
    }
}

void waitlist_stay(struct waitlist *waitlist, struct waiter *waiter,
                   const struct waitlist_turn *turn, const struct route_rows *reach)
{
    pthread_mutex_lock(&waitlist->lock);
    if (waiter->lane) {
        struct waitlist_line *line = waiter->lane->line;
        if (line->surveyor == waiter)
            line->surveyor = NULL;
        if (turn->call == WAITLIST_INVITED) {
            list_remove(&waiter->in_invited);
            close_full_stations(waitlist, turn, reach);
        }
        set_reach(waitlist, line, reach);
    }
    invite_and_unlock(waitlist);
}

/* The charge falls where the turn was won. That station then goes behind the other open ones. */
struct waitlist_ticket waitlist_admit(struct waitlist *waitlist, struct waiter *waiter,
                                      const struct waitlist_turn *turn, uint64_t input_tokens)
{
    pthread_mutex_lock(&waitlist->lock);
    struct party *party = waiter->party;
    struct waitlist_station *station = station_at(waitlist, turn->row);
    hold_contest(waitlist, turn->row);
    contest_enter(&waitlist->contest, party, waiter, waiter->number);
    struct turns_ticket charge =
        turns_admit(&station->turns, &waitlist->contest, party,
                    (double)input_tokens + party->usual_output, waitlist->now_us);
    take_out(waitlist, waiter);
    waiter->party = NULL;
    list_remove(&station->link);
    open_station(waitlist, station);
    invite_and_unlock(waitlist);
    return (struct waitlist_ticket){charge, party};
}

void waitlist_correct(struct waitlist *waitlist, struct waitlist_ticket *ticket, uint64_t tokens)
{
    pthread_mutex_lock(&waitlist->lock);
    turns_correct(&ticket->charge, (double)tokens);
    pthread_mutex_unlock(&waitlist->lock);
}

/* No request is free, or a consumer could hold every place with empty ones. */
void waitlist_settle(struct waitlist *waitlist, struct waitlist_ticket *ticket,
                     uint64_t input_tokens, uint64_t output_tokens)
{
    double tokens = (double)input_tokens + (double)output_tokens;
    pthread_mutex_lock(&waitlist->lock);
    party_note_output(ticket->party, output_tokens);
    turns_correct(&ticket->charge, tokens > 1 ? tokens : 1);
    turns_close(&ticket->charge, waitlist->now_us);
    pthread_mutex_unlock(&waitlist->lock);
    ticket->party = NULL;
}

void waitlist_close(struct waitlist *waitlist, struct waitlist_ticket *ticket)
{
    pthread_mutex_lock(&waitlist->lock);
    turns_close(&ticket->charge, waitlist->now_us);
    pthread_mutex_unlock(&waitlist->lock);
    ticket->party = NULL;
}
