/* Which of a service's model servers are to start and to go, for it to have the number that is
 * wanted, of the revision that is wanted, with never fewer ready than need be.
 *
 * A server is *kept* if it is one of that number. Any other that is ready is *cover*: it serves on
 * until enough of the kept have been ready for a while. So an update, a host's drain and scaling
 * down are all the same thing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    ROLLOUT_STEADY_MS = 2000,   /* for which a server is ready before it replaces another... */
    ROLLOUT_PROVEN_MS = 60000,  /* ...or this, if its revision has been failing */
    ROLLOUT_PATIENCE_MS = 3000, /* with a new server that has no room */
};

enum rollout_phase {
    ROLLOUT_WAITING,  /* for room */
    ROLLOUT_STARTING, /* or down, having been ready */
    ROLLOUT_READY,
    ROLLOUT_STOPPING, /* for good */
};

struct rollout_server {
    int64_t revision;
    enum rollout_phase phase;
    int64_t since_ms; /* in that phase */
    int64_t open;     /* requests */
    bool is_firm;     /* it cannot be preempted */
    bool was_ready;   /* so one that is down is given the time to come back */
    bool must_move;   /* from its host */
    bool is_asleep;   /* it is leaving, but is swapped out instead, and may be taken back */
    bool is_leaving;  /* it finishes its requests, and then stops. The plan changes this */
};

/* Failed starts in a row, and the pause that they have earned. Zeroed, there are none. */
struct rollout_backoff {
    int64_t failures;
    int64_t failed_at_ms;
    int64_t until_ms;
};

/* Servers that were started together fail as one. */
void rollout_note_failure(struct rollout_backoff *backoff, int64_t ordered_at_ms, int64_t now_ms);

struct rollout_terms {
    int64_t wanted;
    int64_t least; /* of those, how many are to be firm */
    int64_t revision;
    int64_t fallback; /* a revision to serve with while that one fails; or 0 */
    struct rollout_backoff backoff, fallback_backoff;
    int64_t calm_since_ms; /* when a server last came, went or changed its phase */
    int64_t now_ms;
    bool has_made_way; /* an old server has, and no new one has been ready since */
};

struct rollout_starts {
    int64_t firm;
    int64_t loose;
};

struct rollout_plan {
    struct rollout_starts current, fallback;
    bool makes_way;
    bool has_no_room; /* though the old servers have all made way */
};

struct rollout_plan rollout_plan(const struct rollout_terms *terms, struct rollout_server *servers,
                                 size_t count);
