/* Measures how much of a host's free room is of no use to a mix of requests. */
#pragma once

#include "place/mix.h"
#include "place/packer.h"

/* What a slot has free, in a form whose bytes are equal for slots that are alike. */
struct room_left {
    int64_t cpu_milli;
    int64_t mem_bytes;
    uint64_t barred; /* a bit for each filter that the slot fails */
    uint32_t whole;  /* GPUs that are wholly free */
    uint32_t part_count;
    int16_t parts[]; /* what is free in the other GPUs, rising */
};

struct yard_shape {
    uint64_t filter_bit;
    float weight;
    float gpus;
    float size;
    float per_cpu_milli, per_mem_byte, per_gpu;
};

/* The shapes that room is measured by. Zeroed, it has none. */
struct yardstick {
    struct yard_shape shapes[MIX_SHAPES];
    size_t count;
    float gpu_weight;
};

/* What a room is worth by one yardstick, with the sums that make a change quick to judge. */
struct appraisal {
    float worth;
    float part_copies[MIX_SHAPES];
    float part_reach[MIX_SHAPES];
};

void yardstick_add(struct yardstick *yardstick, const struct mix_shape *shape, uint64_t filter_bit);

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
