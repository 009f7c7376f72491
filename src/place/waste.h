/* Measures how much of a host's free room a member would make useless to a mix of requests. */
#pragma once

#include "place/mix.h"
#include "place/packer.h"

enum {
    WASTE_FILTERS = 32,
    WASTE_LANES = 4, /* shapes that are measured at once */
    WASTE_BATCHES = MIX_SHAPES / WASTE_LANES,
};

typedef float waste_floats __attribute__((vector_size(WASTE_LANES * sizeof(float))));
typedef int32_t waste_bits __attribute__((vector_size(WASTE_LANES * sizeof(int32_t))));

/* What a slot has free, in a form whose bytes are equal for slots that are alike. */
struct room_left {
    int64_t cpu_milli;
    int64_t mem_bytes;
    uint32_t barred;   /* a bit for each filter that the slot fails */
    uint32_t has_gpus; /* free or not */
    uint32_t whole;    /* GPUs that are wholly free */
    uint32_t part_count;
    int16_t parts[]; /* what is free in the other GPUs, rising */
};

/* One shape to a lane. A lane that is zeroed counts for nothing. */
struct shape_batch {
    waste_bits filter_bit;
    waste_floats gpu_milli;
    waste_floats per_cpu_milli; /* how many copies of the shape one unit would hold */
    waste_floats per_mem_byte;
    waste_floats per_gpu_milli;
    waste_floats per_whole_gpu;
    waste_floats copy_worth;  /* of each copy that fits */
    waste_floats reach_worth; /* of each milli-GPU that the next copy could use */
};

struct shape_set {
    struct shape_batch batches[WASTE_BATCHES];
    size_t count; /* of shapes */
};

/* What room is measured by. Zeroed, it is that of a packer that has seen nothing. */
struct yardstick {
    struct shape_set with_gpus;
    struct shape_set without_gpus;
    double prices[WASTE_FILTERS]; /* of a GPU that passes each filter */
    uint32_t priced;              /* their bits */
    double gpu_share;             /* of the shapes, those with GPUs */
    double trust;                 /* from 0 to 1, as history grows */
    bool counts_reach;
};

/* What a room is worth by one yardstick, with the sums that make a change quick to judge. */
struct appraisal {
    float worth;
    double price;
    double tightness;
    waste_floats part_copies[WASTE_BATCHES];
    waste_floats part_reach[WASTE_BATCHES];
};

/* Empties it, for a mix drawn from so many requests. It then takes up to MIX_SHAPES shapes. */
void yardstick_reset(struct yardstick *yardstick, uint64_t requests);
void yardstick_add_shape(struct yardstick *yardstick, const struct mix_shape *shape,
                         uint32_t filter_bit);

/* A filter has `demand` of the GPUs asked for, and passes `supply` of those free. Both are shares,
 * and the second is above 0. */
void yardstick_add_filter(struct yardstick *yardstick, uint32_t bit, double demand, double supply);

void waste_appraise(const struct yardstick *yardstick, const struct room_left *room,
                    struct appraisal *appraisal);

static inline bool waste_fits(const struct room_left *room, const struct pack_want *want)
{
    if (want->cpu_milli > room->cpu_milli || want->mem_bytes > room->mem_bytes)
        return false;
    return want->gpu_milli <= 1000 * (int64_t)room->whole ||
           (room->part_count && want->gpu_milli <= room->parts[room->part_count - 1]);
}

/* Leaves the slot 0. Precondition: the member fits. */
struct pack_fit waste_judge(const struct yardstick *yardstick, const struct room_left *room,
                            const struct appraisal *appraisal, const struct pack_want *want);
