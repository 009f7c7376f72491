/* What a request asks of the hosts, compiled from its amounts, its spec and its resReq. */
#pragma once

#include "ontology/resreq_needs.h"
#include "place/domains.h"
#include "request/request.h"

enum {
    DEMAND_MOST_RESERVES = 16,
    DEMAND_MOST_PINNED = 64, /* above the index of any GPU that a member is pinned to */
};

/* A hard need of one host value. An unknown value fails it. */
struct test {
    const char *field; /* that asks for it */
    resource_id resource;
    enum {
        TEST_KNOWN,
        TEST_BOUND,
        TEST_AMONG,
        TEST_NOT_AMONG,
    } kind;
    struct bound bound;
    ARRAY(struct value) values;
    const struct spec_word *words; /* that a host may spell in other ways; or NULL */
};

/* How a member's CPUs are to lie. */
struct seating {
    bool is_exact;       /* they are chosen with its room, since not any would do */
    enum level whole;    /* it takes all the threads of each such unit that it touches */
    enum level counted;  /* it takes so many of these units... */
    int64_t count;       /* ...if this is not 0 */
    enum level confined; /* it lies within `most_units` of these, unless that is LEVEL_THREAD */
    int64_t most_units;  /* 0 for the fewest that could ever hold it there */
    bool is_wish;        /* that is only preferred */
    bool is_local;       /* its devices and memory are there too; only for NUMA nodes */
    bool is_balanced;    /* it goes where most is free, rather than where it fits best */
    bool roams; /* it named no CPUs, so it may also use any in its nodes that nobody holds */
    enum numa_policy memory;
};

typedef ARRAY(resource_id) resource_array;

/* How a gang's members are to lie across the hosts. */
struct formation {
    resource_array same;
    size_t wide_count; /* of those, the first so many hold across the parts of a compound */
    resource_array unique;
    int64_t island_milli;             /* its GPUs, if all must be in one domain of links; or 0 */
    const struct resreq_span *span;   /* never NULL */
    const struct resreq_units *units; /* or NULL */
    bool has_own_units;               /* those are one term's, and the other parts are apart */
    bool is_tight;                    /* it waits for the smallest reach that could ever hold it */
    double closeness;                 /* the cost of each step of reach */
    bool is_scattered;                /* over as many domains of that reach as it can */
    enum reach scatter;
};

/* See place/tally.h. */
struct room_tally {
    uint64_t print;
    int64_t members;
    uint32_t cause, index; /* of the fault that keeps out one more */
};

struct needs {
    const struct spec *spec;
    ARRAY(struct test) tests;
    size_t spec_test_count; /* the rest are the resReq's */
    bool filters_gpus;
    bool needs_links;
    ARRAY(struct resreq_usage) reserves;
    struct seating seating;
    struct formation formation;
    struct traits traits;
    bool has_wishes;
    struct room_tally tallies[16];
};

/* What a host's agent must be able to do, to start a member. */
struct launching {
    const char *user;    /* from fleet_user() */
    uint64_t realm;      /* see node_realm_of_account() */
    uint64_t purse;      /* its consumer's */
    struct fence *fence; /* a guest's; without one it goes nowhere */
    /* For a member that is swapped out: its host, and a bit for each of its GPUs. */
    const struct machine *home;
    uint64_t home_gpus;
    bool has_image;
    bool has_conda;
    bool needs_shim; /* for more than a pod can do */
    bool is_guest;   /* its pods are made by others */
};

static inline bool launching_has_gpu(const struct launching *launching, uint32_t index)
{
    return index < DEMAND_MOST_PINNED && launching->home_gpus >> index & 1;
}

/* One way to meet a request: parts of a gang, each of its own shape. */
struct course {
    ARRAY(struct demand) parts;
    int64_t delay_ms; /* it is open to a request that has waited so long */
};

/* What each of `members` needs. At most one of the two GPU amounts is above zero. */
struct demand {
    int64_t members;
    int64_t cpu_milli; /* above zero */
    int64_t mem_bytes;
    int64_t gpu_milli; /* whole GPUs, or less than one */
    int64_t gpu_mem_bytes;
    const char *mig;             /* the profile of which that is the size; or NULL */
    const struct resreq *resreq; /* or NULL */
    struct needs *needs;         /* NULL if it has no more of them */
    struct launching launching;
    bool binds;
    /* The room for it is not the sum of each lot's: its members constrain each other, or it has
     * courses. */
    bool is_intricate;
    uint64_t filter; /* stands for the set of hosts that it accepts; 0 for all */
    /* With any of these, the rest is only the least that some member needs. */
    ARRAY(struct course) courses;
};

static inline bool demand_has_gpus(const struct demand *demand)
{
    return demand->gpu_milli || demand->gpu_mem_bytes;
}

static inline bool demand_has_preferences(const struct demand *demand)
{
    return demand->launching.fence && demand->launching.fence->reluctance;
}

/* Whether a further member is placed by all the others, and not only near the last. */
static inline bool demand_minds_all_kin(const struct demand *demand)
{
    return demand->is_intricate || (demand->needs && demand->needs->formation.is_scattered);
}

/* How many GPUs a member has a share of. */
static inline int64_t demand_gpus(const struct demand *demand)
{
    return demand->gpu_milli >= 1000 ? demand->gpu_milli / 1000 : demand_has_gpus(demand);
}

/* What it takes of each. A slice fits by bytes, and is charged as its fraction of the device,
 * rounded down but not to nothing; a fraction likewise reserves its part of the memory. */
static inline struct gpu_share demand_share(const struct demand *demand, int64_t size_bytes)
{
    struct gpu_share share = {.milli = demand->gpu_milli < 1000 ? demand->gpu_milli : 1000,
                              .mem_bytes = demand->gpu_mem_bytes};
    if (share.milli)
        share.mem_bytes = size_bytes * share.milli / 1000;
    else if (share.mem_bytes <= size_bytes && size_bytes > 0)
        share.milli = share.mem_bytes * 1000 / size_bytes;
    share.milli += share.mem_bytes && !share.milli;
    return share;
}

/* What a member is charged at least, where its GPU is of that size. */
static inline struct assets demand_charge(const struct demand *demand, int64_t gpu_size_bytes)
{
    return (struct assets){{
        [ASSET_GPU] = demand_gpus(demand) * demand_share(demand, gpu_size_bytes).milli,
        [ASSET_CPU] = demand->cpu_milli,
        [ASSET_MEM] = demand->mem_bytes,
    }};
}

/* What a member is charged there, with the units that it takes whole. Where those differ in size it
 * goes by the first. The plan may be NULL. */
int64_t demand_cpu_milli_on(const struct demand *demand, const struct floorplan *plan);

/* Whether one amount serves all the members on a host. */
static inline bool usage_is_shared(const struct resreq_usage *usage)
{
    return usage->scope == RESREQ_PER_HOST || usage->scope == RESREQ_PER_JOB;
}

/* Fills a zeroed demand: for the request's fewest members, or with `is_growth` for one more beside
 * those that run. The request and the resReq, which may be NULL, must outlast it. */
bool demand_compile(struct demand *demand, const struct request *request,
                    const struct resreq *resreq, bool is_growth, const struct schema *schema,
                    struct error *error);
void demand_free(struct demand *demand);

/* For it and all its parts. Until then, any agent will do. */
void demand_set_launching(struct demand *demand, struct launching launching);

/* What its members are to others. The caller adds whose they are. */
struct traits demand_traits(const struct spec *spec, const struct resreq *resreq,
                            const struct schema *schema);

/* The least charge for all its members, by the course that needs the least of each asset. */
struct assets demand_total(const struct demand *demand, int64_t gpu_size_bytes);

/* For demand.c: the parts of a needs that the spec's fields give; see place/fields.c. */
bool needs_read_spec(struct needs *needs, const struct demand *demand, const struct schema *schema,
                     struct error *error);
struct test *needs_add_test(struct needs *needs, const char *field, resource_id resource);
