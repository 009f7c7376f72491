/* Arranges a gang over the lots that have room for its members, going only by their numbers. */
#pragma once

#include "place/score.h"

/* So many members of one shape in a lot. */
struct berth {
    struct lot *lot;
    const struct demand *part;
    int64_t members;
    int16_t gpu_free_milli;
};

typedef ARRAY(struct berth) berth_array;

struct arrangement {
    berth_array berths; /* in the order of the hosts' topology */
    enum reach reach;
    double price;
};

/* Adds berths for all the demand's members, and widens the reach and raises the price by theirs.
 * False, with nothing changed, if it finds no way. */
bool gang_arrange(const struct search *search, const candidate_array *candidates,
                  struct arrangement *arrangement);

/* Whether two hosts agree on all that every part of a gang must. */
bool gang_are_alike(const struct search *search, const struct machine *a, const struct machine *b);
