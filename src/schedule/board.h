/* One group as the scheduler sees it: its lots, its accounts, and who holds what there. */
#pragma once

#include "govern/queue.h"
#include "schedule/allocation.h"

/* A consumer's allocations of one worth, the newest first. */
struct rung {
    struct list link;
    int64_t priority;
    struct list allocations;
};

/* Bounds on what has come to hold room, for telling quickly that nobody has overtaken a request. */
struct newest {
    int64_t at_ms;
    int64_t arrival;
};

typedef ARRAY(struct line *) line_array;

/* A leaf consumer's part of a board. */
struct tenant {
    struct list rungs; /* by rising priority */
    struct newest newest;
    line_array front; /* see schedule/reservation.c */
    uint64_t front_in;
};

/* Yields the allocations of some tenants, the cheapest to evict first: by priority, then age. */
struct lineup {
    struct heap heap;
    const struct allocation *last;
};

struct suspect {
    struct allocation *allocation;
    size_t next;
};

/* The work that holds an asset, of the consumers that are above their entitlements in it. It is
 * listed only as far as searches get, and they all share the list. */
struct suspects {
    struct lineup lineup;
    ARRAY(struct suspect) list; /* linked from a dummy; empty until it is first needed */
};

struct board {
    struct fleet *fleet;
    struct pool *pool;
    struct accounts accounts;
    struct tenant *tenants; /* beside the accounts */
    struct newest newest;
    struct list leaving; /* members */
    struct list quota_reservations;
    size_t movable_count; /* of its allocations */
    size_t next_lot;      /* where a search that may not see them all begins */

    /* These last for one round of a cycle. */
    struct queue queue;
    line_array lines[TIER_COUNT];
    struct suspects suspects[ASSET_COUNT];
};

void board_init(struct board *board, struct fleet *fleet, uint32_t group);
void board_free(struct board *board);

static inline struct tenant *board_tenant(const struct board *board, const struct account *leaf)
{
    return &board->tenants[leaf - board->accounts.all];
}

/* Precondition of the first: it is on no board. Of the second: none of its members is in a lot. */
void board_add(struct board *board, struct allocation *allocation);
void board_remove(struct allocation *allocation);

/* Makes it the newest of its rung, as of that time. */
void board_note_newest(struct allocation *allocation, int64_t now_ms);

/* No more than the priority of the tenant's lowest work, or INT64_MAX. */
int64_t tenant_lowest_priority(const struct tenant *tenant);

static inline bool newest_may_overtake(const struct newest *newest, const struct stake *waiting)
{
    return newest->at_ms >= waiting->since_ms && newest->arrival > waiting->arrival;
}

/* The suspect after the one at *position, which starts as 0; or NULL. With `prunes` it unlinks
 * those that it passes over, so that must be false while victims may yet be put back. */
struct allocation *suspects_next(struct board *board, enum asset asset, size_t *position,
                                 bool prunes);
void suspects_forget(struct board *board);

void lineup_add(struct lineup *lineup, const struct tenant *tenant);

/* Adds every leaf at or below an account. */
void lineup_add_branch(struct lineup *lineup, const struct board *board, const struct account *top);

/* NULL at the end. No allocation may leave its rung meanwhile, or move within it. With `skips` it
 * passes over the rest of the last one's rung. */
struct allocation *lineup_next(struct lineup *lineup, bool skips);

void lineup_clear(struct lineup *lineup);
void lineup_free(struct lineup *lineup);
