/* Leads a search for victims to the work that it is likeliest to be allowed to evict, in stages.
 * Within each, the cheapest comes first. Private to the scheduler.
 *
 *     1. for each asset, the work of consumers that are above their entitlements in it;
 *     2. the requester's own;
 *     3. work that is within its entitlement, if it may be in an owner's way or have overtaken.
 *
 * It keeps to the branch of the tree in which the requester has footing, for CPUs too. */
#pragma once

#include "schedule/board.h"

struct trail {
    struct board *board;
    const struct claim *claim;
    int stage;
    bool is_shared; /* the stage is the board's own list of suspects */
    size_t position;
    struct lineup lineup; /* the owner frees it */
    bool skips;
};

void trail_begin(struct trail *trail, struct board *board, const struct claim *claim);

/* Moves to the next stage, and adds what that took to *work. False if there is none. */
bool trail_advance(struct trail *trail, int64_t *work);

/* NULL at the stage's end. See suspects_next() for `prunes`. */
struct allocation *trail_next(struct trail *trail, bool prunes);

/* Tells it the ruling on the last, from which it may learn to pass over others. */
void trail_note(struct trail *trail, const struct allocation *allocation, enum ruling ruling);

/* Whether, after that ruling on some work, the older work of its rung can be passed over. */
bool trail_ends_rung(const struct claim *claim, const struct allocation *allocation,
                     enum ruling ruling);
