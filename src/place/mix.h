/* The mix of requests seen lately: a bounded tally of shapes, in which old requests fade. */
#pragma once

#include "base/array.h"
#include "base/map.h"
#include "place/packer.h"

enum {
    MIX_SHAPES = 64,
};

/* The mean of requests that are nearly alike. */
struct mix_shape {
    double cpu_milli;
    double mem_bytes;
    double gpu_milli;
    uint64_t filter;
    double share; /* of all members asked for */
};

/* Zeroed, it is empty. */
struct mix {
    struct map by_class;
    ARRAY(struct mix_tally *) tallies;
    uint64_t requests; /* ever counted */
};

void mix_free(struct mix *mix);
void mix_count(struct mix *mix, const struct pack_want *want, int64_t members);

/* Gives the shapes that matter most and a sample of the rest, and returns how many. */
size_t mix_summarise(struct mix *mix, struct mix_shape shapes[MIX_SHAPES]);

/* The share of all GPUs asked for that were asked for with this filter. */
double mix_gpu_share(const struct mix *mix, uint64_t filter);
