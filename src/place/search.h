/* One look through the hosts: for what, for whom, and as of when. */
#pragma once

#include "place/demand.h"

enum horizon {
    HORIZON_NOW,  /* what is neither in use nor held */
    HORIZON_SOON, /* once all that is stopping has gone */
    HORIZON_EVER, /* once all other work has gone, and dynamic values have come right */
};

struct room;
struct sourcing;

typedef ARRAY(const struct machine *) machine_array;

struct search {
    struct fleet *fleet;
    const struct demand *demand;
    enum horizon horizon;
    /* Takes from the room of a lot that has earmarks what this search may not use; or NULL. */
    void (*narrow)(const struct search *search, const struct lot *lot, struct room *room);
    void *context;
    /* Without these it is for any request of that demand, and finds all that one of them could. */
    const struct traits *traits;
    const machine_array *kin; /* the hosts of its other members */
    bool has_fellows;         /* one of those is of the same part */
    int64_t opens_to_ms;      /* the longest delay of a course that it may take */
    uint64_t closed_courses;  /* a bit for each that it may not take at all */
    enum reach widest;        /* for a tight gang; as REACH_HOST is 0, this is one more, or 0 */
    const struct sourcing *sourcing; /* see place/place.h */
};

static inline const struct traits *search_traits(const struct search *search)
{
    static const struct traits none;
    return search->traits          ? search->traits
           : search->demand->needs ? &search->demand->needs->traits
                                   : &none;
}

/* What keeps a member off a host, from the furthest miss to the nearest. */
enum cause {
    CAUSE_NONE,
    CAUSE_AWAY,
    CAUSE_OBSERVING,
    CAUSE_DOWN,
    CAUSE_NODE,
    CAUSE_USER,
    CAUSE_PURSE,
    CAUSE_IMAGE,
    CAUSE_CONDA,
    CAUSE_RESREQ,
    CAUSE_TEST,
    CAUSE_GPU_TYPE,
    CAUSE_GPU_MIG,
    CAUSE_GPU_MEM,
    CAUSE_GPU_BURST,
    CAUSE_GPU_BOUNDARY,
    CAUSE_GPU_POWER,
    CAUSE_BUDGET,
    CAUSE_DRAINED,
    CAUSE_MEM_BOUNDARY,
    CAUSE_PARTNER,
    CAUSE_GPUS,
    CAUSE_MEM,
    CAUSE_CPUS,
    CAUSE_ISOLATION,
    CAUSE_RESERVE,
    CAUSE_POWER_CAP,
    CAUSE_LINKS,
    CAUSE_NUMA,
    CAUSE_SEATS,
    CAUSE_FRICTION,
    CAUSE_COUNT,
};

struct fault {
    enum cause cause;
    uint32_t index; /* of the test or the reserve; or an enum bar */
};
