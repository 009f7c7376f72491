/* The requests that wait for an instance, across all threads.
 *
 * Requests that ask for the same thing form a line, and only the first in each line tries again; so
 * they leave in order, and one that nobody can take holds up no other kind. Any thread may call
 * these. While nobody waits, none of them takes the lock. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/list.h"
#include "base/map.h"

/* Zeroed, it is in no line. */
struct waiter {
    struct list link;
    struct waitlist_line *line;
    uint64_t number; /* in order of arrival */
    void *owner;     /* the caller's to set */
};

struct waitlist {
    _Atomic size_t count;
    pthread_mutex_t lock;
    struct map lines;
    struct list by_age; /* the lines, by when their first waiters came */
    uint64_t arrivals;
};

void waitlist_init(struct waitlist *waitlist);

/* Precondition: nobody waits. */
void waitlist_free(struct waitlist *waitlist);

static inline bool waitlist_is_empty(const struct waitlist *waitlist)
{
    return waitlist->count == 0;
}

/* Whether any request of that kind waits, which a newcomer must not overtake. */
bool waitlist_has_line(struct waitlist *waitlist, uint64_t kind);

/* False if `limit` requests already wait. */
bool waitlist_join(struct waitlist *waitlist, struct waiter *waiter, uint64_t kind, size_t limit);

/* Safe to repeat. Returns whether it was first in a line that goes on without it. */
bool waitlist_leave(struct waitlist *waitlist, struct waiter *waiter);

/* Visits the first of each line, the oldest first, with the lock held. */
void waitlist_visit_first(struct waitlist *waitlist,
                          void (*visit)(void *context, struct waiter *waiter), void *context);
