/* What is free in one lot, as a value that can be changed to ask "what if". */
#pragma once

#include "ontology/resreq.h"
#include "place/fleet.h"

/* What each of `members` needs. At most one of the two GPU amounts is above zero. */
struct demand {
    int64_t members;
    int64_t cpu_milli; /* above zero */
    int64_t mem_bytes;
    int64_t gpu_milli; /* whole GPUs, or less than one */
    int64_t gpu_mem_bytes;
    const struct resreq *resreq; /* or NULL */
};

static inline bool demand_has_gpus(const struct demand *demand)
{
    return demand->gpu_milli || demand->gpu_mem_bytes;
}

enum horizon {
    HORIZON_NOW,  /* what is neither in use nor held */
    HORIZON_SOON, /* once all that is stopping has gone */
    HORIZON_EVER, /* once all other work has gone, and dynamic values have come right */
};

struct room_gpu {
    struct gpu_share free;
    int64_t size_bytes;
    bool is_idle; /* in the present */
};

struct room {
    int64_t
        gpu_milli; /* less than its GPUs have, if work from before the groups changed has others */
    int64_t cpu_milli;
    int64_t mem_bytes;
    size_t gpu_count; /* those that could be given out, by rising index */
    struct room_gpu gpus[FLEET_MAX_GPU_INDEX];
};

void room_of(struct room *room, const struct lot *lot, enum horizon horizon);

/* How many members there is room for. */
int64_t room_members(const struct room *room, const struct demand *demand);

/* The set of assets of which there is too little for so many. */
unsigned room_lacks(const struct room *room, const struct demand *demand, int64_t members);

/* Adds what a grant holds. */
void room_give_back(struct room *room, const struct grant *grant);

/* Takes what so many members need, or as much of it as there is. */
void room_set_aside(struct room *room, const struct demand *demand, int64_t members);

/* Leaves only what another room of the same lot has too. */
void room_meet(struct room *room, const struct room *other);

/* Takes what one member gets. Precondition: there is room for one. */
struct grant room_grant(struct room *room, const struct lot *lot, const struct demand *demand);

/* What a member is charged, where its GPU is of that size. */
struct assets demand_charge(const struct demand *demand, int64_t gpu_size_bytes);
