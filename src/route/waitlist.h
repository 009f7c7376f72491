/* The requests that wait for an instance, across all threads, and the order in which they leave.
 *
 * Requests that ask for the same thing form a *line*, whose *reach* is the instances that could
 * take them. Each instance keeps its own turns (route/turns.h) among the lines that reach it. So
 * consumers compete exactly where they want the same instance, by whatever name or resReq.
 *
 * Only a request's own thread can look for room, so the waitlist calls on waiters:
 *
 *     call        the waiter's thread                          and then
 *     SURVEY      finds the line's reach, and takes nothing    waitlist_stay
 *     INVITED     tries to claim an instance                   waitlist_admit, or waitlist_stay
 *     DISPLACED   refuses the request                          waitlist_leave
 *
 * Any thread may call these. While nobody waits, a request needs none that takes the lock. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "route/rows.h"
#include "route/turns.h"

enum {
    WAITLIST_FORGIVE_AFTER_US = 10000000 /* with nobody waiting for the instance */
};

enum waitlist_call {
    WAITLIST_SURVEY,
    WAITLIST_INVITED,
    WAITLIST_DISPLACED, /* from a full queue, by a consumer with less of it */
};

/* Zeroed, it is not waiting. */
struct waiter {
    void *owner;         /* the caller's to set */
    struct party *party; /* from joining to leaving; its own thread may read this */
    struct waitlist_lane *lane;
    struct list in_lane, in_party, in_called, in_invited;
    uint64_t number; /* in order of arrival */
    uint32_t row;    /* that has invited it */
};

/* One answer to a call. */
struct waitlist_turn {
    enum waitlist_call call;
    uint32_t row;
    uint64_t news;              /* how much had been heard when it began */
    struct route_rows reserved; /* instances that are others' to take; the caller frees it */
};

/* Zeroed, it is closed. */
struct waitlist_ticket {
    struct turns_ticket charge;
    struct party *party;
};

struct waitlist {
    _Atomic size_t count;
    void (*ring)(void *owner);
    pthread_mutex_t lock;
    struct parties parties;
    struct contest contest;
    struct map lines_by_kind;
    struct list lines;
    ARRAY(struct waitlist_station *) stations; /* by row */
    struct list open;                          /* stations that may have room, in turn */
    struct list called;                        /* waiters whose owners have yet to collect them */
    struct list invited;
    uint64_t arrivals;
    uint64_t news;
    int64_t now_us; /* the latest that it has been told */
};

/* `ring` is called with the lock held, when an owner has a waiter to collect. */
void waitlist_init(struct waitlist *waitlist, void (*ring)(void *owner));

/* Precondition: nobody waits, and no ticket is open. */
void waitlist_free(struct waitlist *waitlist);

/* Borrows the tree until the next call. Waiters, tickets and turns carry over, by path. */
void waitlist_govern(struct waitlist *waitlist, const struct consumer_tree *tree, uint32_t plan);

static inline bool waitlist_is_empty(const struct waitlist *waitlist)
{
    return waitlist->count == 0;
}

size_t waitlist_count_of(struct waitlist *waitlist, const char *consumer);

/* Visits, with the lock held, each instance that some of a consumer's requests wait for. It may
 * visit the same pair again, for more. The consumer's path lasts as long as the waitlist. */
void waitlist_visit_demand(struct waitlist *waitlist,
                           void (*visit)(void *context, uint32_t row, const char *consumer,
                                         size_t count),
                           void *context);

/* For a newcomer. False if its kind waits, so that it must too; else adds to `reserved` the
 * instances that others wait for. */
bool waitlist_may_pass(struct waitlist *waitlist, uint64_t kind, struct route_rows *reserved);

/* If `limit` requests already wait, one is displaced; false if that is this one. */
bool waitlist_join(struct waitlist *waitlist, struct waiter *waiter, uint64_t kind,
                   const char *consumer, size_t limit);

/* Safe to repeat. */
void waitlist_leave(struct waitlist *waitlist, struct waiter *waiter);

/* Says that a request has left the instance. */
void waitlist_note_room(struct waitlist *waitlist, uint32_t row);

/* Says that anything may have changed. Call it every so often; it is also the waitlist's clock. */
void waitlist_review(struct waitlist *waitlist, int64_t now_us);

/* Visits, with the lock held, the owner's waiters that have been called since it last asked. */
void waitlist_collect(struct waitlist *waitlist, const void *owner,
                      void (*visit)(struct waiter *waiter));

struct waitlist_turn waitlist_take_turn(struct waitlist *waitlist, struct waiter *waiter);

/* Ends a turn in which nothing was claimed. */
void waitlist_stay(struct waitlist *waitlist, struct waiter *waiter,
                   const struct waitlist_turn *turn, const struct route_rows *reach);

/* Ends an invited turn with a claim. The waiter leaves, and its consumer is charged for its input
 * and its usual output. */
struct waitlist_ticket waitlist_admit(struct waitlist *waitlist, struct waiter *waiter,
                                      const struct waitlist_turn *turn, uint64_t input_tokens);

static inline bool waitlist_ticket_is_open(const struct waitlist_ticket *ticket)
{
    return ticket->party != NULL;
}

/* Precondition of these three: the ticket is open. The first replaces its charge. */
void waitlist_correct(struct waitlist *waitlist, struct waitlist_ticket *ticket, uint64_t tokens);

/* Closes it at the tokens of a whole reply, and learns from them. */
void waitlist_settle(struct waitlist *waitlist, struct waitlist_ticket *ticket,
                     uint64_t input_tokens, uint64_t output_tokens);

/* Closes it at its present charge. */
void waitlist_close(struct waitlist *waitlist, struct waitlist_ticket *ticket);
