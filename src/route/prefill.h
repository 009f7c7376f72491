/* A model of one instance's prefill: a first-come queue of work, in bytes of prompt that are not
 * cached, which drains at a speed that is learned. The first token of a stream shows where the
 * queue had really got to, and is a sample of that speed and a test of what was thought to be
 * cached.
 *
 * Times are in microseconds, and speeds in bytes a microsecond. Calls that change the model must
 * not overlap; any thread may read its outlook. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct prefill_outlook {
    _Atomic int64_t free_at_us; /* when the queue will be empty */
    _Atomic int64_t due_at_us; /* when some stream's first token is late; INT64_MAX if none waits */
    _Atomic float slowness;    /* microseconds a byte */
};

struct prefill {
    struct prefill_outlook outlook;
    double admitted; /* all work ever */
    double reached;  /* the work that was done by `reached_at_us` */
    int64_t reached_at_us;
    uint32_t awaited; /* streams with no token yet */
    double work_seen; /* the samples, which fade */
    double time_seen_us;
    double prior_speed;
    double stated_capacity; /* of the cache in bytes, by the engine's own word; or 0 */
    double capacity_factor; /* what experience has made of that */
};

/* One request's place in the queue. */
struct prefill_ticket {
    double work;
    double saved; /* the bytes thought to be cached */
    double depth; /* how near they were to being evicted: the bytes used since */
    double position;
    bool is_awaited;       /* its first token will be seen */
    bool is_behind_others; /* other gateways' work is ahead of it, so its time is no sample */
    bool is_open;          /* it may still be in the queue */
};

/* What a request costs beside its prompt. */
enum {
    PREFILL_OVERHEAD_BYTES = 256
};

void prefill_init(struct prefill *prefill);

/* Keeps the queue, but forgets all that was learned. */
void prefill_unlearn(struct prefill *prefill);

/* The ticket's first three members, `is_awaited` and `is_behind_others` are the caller's to set. */
void prefill_admit(struct prefill *prefill, struct prefill_ticket *ticket, int64_t now_us);

/* Says that an open ticket has left the queue: with its first token, or at some time before now. */
void prefill_leave(struct prefill *prefill, struct prefill_ticket *ticket, bool timed,
                   int64_t now_us);

/* Lets samples fade, and sets the speed that is assumed where they are few, which may be 0 for
 * unknown. */
void prefill_review(struct prefill *prefill, double prior_speed, double stated_capacity,
                    int64_t elapsed_us);

double prefill_capacity(const struct prefill *prefill);

/* How long work that arrived now would wait. An instance whose tokens are late looks ever worse. */
static inline double prefill_wait_us(const struct prefill_outlook *outlook, int64_t now_us)
{
    int64_t ahead = atomic_load_explicit(&outlook->free_at_us, memory_order_relaxed) - now_us;
    int64_t late = now_us - atomic_load_explicit(&outlook->due_at_us, memory_order_relaxed);
    return (double)((ahead > 0 ? ahead : 0) + (late > 0 ? late : 0));
}

static inline double prefill_slowness(const struct prefill_outlook *outlook)
{
    return atomic_load_explicit(&outlook->slowness, memory_order_relaxed);
}

/* The work that is thought to be still ahead. */
static inline double prefill_queued_bytes(const struct prefill_outlook *outlook, int64_t now_us)
{
    int64_t ahead = atomic_load_explicit(&outlook->free_at_us, memory_order_relaxed) - now_us;
    return ahead > 0 ? (double)ahead / prefill_slowness(outlook) : 0;
}
