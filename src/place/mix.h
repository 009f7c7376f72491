/* The mix of requests seen lately: a bounded tally of shapes, in which old requests fade. */
#pragma once

#include "base/array.h"
#include "base/map.h"
#include "place/packer.h"

enum {
    MIX_SHAPES = 64
};

struct mix_shape {
    struct pack_want want; /* the mean of requests that are nearly alike */
    double share;          /* of all members asked for */
};

/* Zeroed, it is empty. */
struct mix {
    struct map by_class;
    ARRAY(struct tally *) tallies;
    uint64_t requests; /* ever counted */
};

void mix_free(struct mix *mix);
void mix_count(struct mix *mix, const struct pack_want *want, int64_t members);

/* Gives the shapes that stand for the mix, and returns how many. */
size_t mix_summarise(struct mix *mix, struct mix_shape shapes[MIX_SHAPES]);
