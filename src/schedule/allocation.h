/* The one unit of accounting: what a set of members holds, from their placement until the last of
 * them has ended. It knows nothing of what the members are for, or of who starts them. */
#pragma once

#include "place/place.h"

struct member {
    struct grant grant;
    char *boot_id; /* of its host when it was placed: the member cannot outlive that boot */
    bool ended;
};

struct allocation {
    ARRAY(struct member) members; /* by rank */
    size_t ended_count;
    bool charged; /* its grants are in their machines' ledgers */
};

/* Precondition: the allocation is empty, and the demand fits now. */
void allocation_place(struct allocation *allocation, const struct fleet *fleet,
                      const struct demand *demand);

/* Gives the capacity back but keeps the record. Both are safe to repeat. */
void allocation_release(struct allocation *allocation);
void allocation_free(struct allocation *allocation);

/* An array of members, as stored. */
void allocation_encode(const struct allocation *allocation, struct buffer *out);

/* Reads that into an empty allocation, and charges it if asked. Fails for a member that is
 * malformed, or that holds what another already does. */
bool allocation_decode(struct allocation *allocation, struct slice members, struct fleet *fleet,
                       bool charge, int64_t now_ms);

/* [{host, cpus, gpus, numa_nodes}], as users see it. */
void allocation_describe(const struct allocation *allocation, struct buffer *out);
