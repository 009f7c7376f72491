#include "schedule/turn.h"

enum {
    FIRST_PAUSE_MS = 60 * 1000,
    MOST_DOUBLINGS = 10,
    /* What is kept for longer than this, and than its last pause, was no part of a circle. */
    LASTING_MS = 60 * 60 * 1000,
};

static int64_t pause_ms(const struct ticket *ticket)
{
    if (ticket->bounces < TURN_FREE_BOUNCES)
        return 0;
    unsigned doublings = ticket->bounces - TURN_FREE_BOUNCES;
    return (int64_t)FIRST_PAUSE_MS << (doublings < MOST_DOUBLINGS ? doublings : MOST_DOUBLINGS);
}

/* An elastic allocation has a turn for each size that it grows to. */
bool turn_may_evict(const struct ask *ask)
{
    struct scheduler *scheduler = ask->scheduler;
    const struct ticket *ticket = &ask->allocation->ticket;
    if (scheduler->is_settling || (ticket->evicted_in == scheduler->era &&
                                   ask->allocation->planned_count <= ticket->evicted_with))
        return false;
    int64_t from_ms = ticket->bounced_at_ms + pause_ms(ticket);
    if (ask->tier == TIER_OWNED || !pause_ms(ticket) || scheduler->now_ms >= from_ms)
        return true;
    scheduler_wake(scheduler, from_ms);
    return false;
}

bool turn_take(const struct ask *ask, bool only_holds)
{
    const struct scheduler *scheduler = ask->scheduler;
    struct ticket *ticket = &ask->allocation->ticket;
    if (only_holds) {
        bool has_turn = ticket->displaced_in != scheduler->cycle;
        ticket->displaced_in = scheduler->cycle;
        return has_turn;
    }
    if (!turn_may_evict(ask))
        return false;
    ticket->evicted_in = scheduler->era;
    ticket->evicted_with = ask->allocation->planned_count;
    ticket->evicted_at_ms = scheduler->now_ms;
    return true;
}

void turn_note_loss(struct allocation *allocation, int64_t now_ms)
{
    struct ticket *ticket = &allocation->ticket;
    if (!ticket->evicted_at_ms)
        return;
    bool has_lasted = now_ms - ticket->evicted_at_ms > LASTING_MS + 2 * pause_ms(ticket);
    ticket->bounces = has_lasted ? 0 : ticket->bounces + 1;
    ticket->bounced_at_ms = now_ms;
    ticket->evicted_at_ms = 0;
}

void turn_restore(struct allocation *allocation)
{
    if (allocation->ticket.bounces < TURN_FREE_BOUNCES)
        allocation->ticket.evicted_in = 0;
}
