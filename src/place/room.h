/* What is free in one lot, as a value that can be changed to ask "what if". */
#pragma once

#include "place/company.h"

struct room_gpu {
    struct gpu_share free;
    int64_t size_bytes;
    const struct mig_card *mig; /* or NULL */
    uint32_t taken;             /* its instances, as a gpu_share has them */
    bool is_idle;               /* in the present */
    bool is_eventual;           /* the room is for HORIZON_EVER */
    bool is_barred;             /* it is not what the search asks for */
};

struct room {
    const struct lot *lot;
    int64_t gpu_milli; /* less than its GPUs have, if work from other groups has some */
    int64_t cpu_milli;
    int64_t mem_bytes;
    int64_t members;  /* a node limits its pods */
    size_t gpu_count; /* those that could be given out, by rising index */
    struct room_gpu gpus[FLEET_MAX_GPU_INDEX];
    struct company company;
};

/* A quick test, which most lots of a busy fleet fail: whether too few of its GPUs have a share that
 * is not planned for. */
static inline bool lot_lacks_gpus(const struct lot *lot, const struct demand *demand)
{
    return demand->gpu_milli &&
           (lot->capacity.of[ASSET_GPU] - lot->used[TENSE_PLANNED].of[ASSET_GPU] <
                demand->gpu_milli ||
            (!lot->is_dirty &&
             lot->freest_milli < (demand->gpu_milli < 1000 ? demand->gpu_milli : 1000)));
}

/* By amounts alone. The lot's drafts are taken from it. */
void room_of(struct room *room, const struct lot *lot, enum horizon horizon);

/* With all that bears on the search, which must outlast it. */
void room_for(struct room *room, const struct search *search, const struct lot *lot);
void room_if_empty(struct room *room, const struct search *search, const struct lot *lot);

/* How many members there is room for. Where each must be fitted to tell, it stops at `most`. */
int64_t room_members_up_to(const struct room *room, const struct demand *demand, int64_t most,
                           struct fault *fault);

static inline int64_t room_members(const struct room *room, const struct demand *demand)
{
    return room_members_up_to(room, demand, demand->members, &(struct fault){0});
}

/* What keeps out so many members, as far as can be told without fitting them. */
struct fault room_fault(const struct room *room, const struct demand *demand, int64_t members);

/* The set of assets that others would have to give up for so many. */
unsigned room_lacks(const struct room *room, const struct demand *demand, int64_t members);

/* For how many members one GPU has a share. */
int64_t room_gpu_shares(const struct room_gpu *gpu, const struct demand *demand);

/* What one member would take of it. Precondition: there is room. */
struct gpu_share room_gpu_share(const struct room_gpu *gpu, const struct demand *demand);

void room_take(struct room *room, const struct grant *grant);
void room_give_back(struct room *room, const struct grant *grant);

/* Takes what so many members need, or as much of it as there is. */
void room_set_aside(struct room *room, const struct demand *demand, int64_t members);

/* Leaves only what another room of the same lot has too. */
void room_meet(struct room *room, const struct room *other);
