/* The ledger of the hosts: what each has, which group each part is in, and how much is given out.
 *
 *     pool (a group)      lots: one for each host that it has a part of
 *     machine (a host)    lots: one for each group that has a part of it
 *
 * What is given out is recorded by the kernel's CPU numbers and the driver's GPU numbers, apart
 * from what a host has. So allocations can be restored before their hosts have been heard from.
 *
 * It is recorded in two tenses. Work that is stopping is present, but no longer planned. Room that
 * is held for waiting work is planned, but not yet present. */
#pragma once

#include "base/array.h"
#include "base/list.h"
#include "govern/governance.h"
#include "ontology/ontology.h"
#include "place/drain.h"
#include "place/floorplan.h"
#include "place/node.h"
#include "place/traits.h"

enum {
    FLEET_MAX_CPU_INDEX = 1 << 16,
    FLEET_MAX_GPU_INDEX = 1 << 10,
    /* For so long after our work has left a GPU, a process that is reported there may be ours. */
    FLEET_LINGER_MS = 3000,
};

enum tense {
    TENSE_PRESENT,
    TENSE_PLANNED,
    TENSE_COUNT,
};

/* All or part of one GPU. */
struct gpu_share {
    uint32_t index;
    uint32_t instances; /* of MIG: four bits count the holders of each slot */
    int64_t milli;
    int64_t mem_bytes;
};

struct machine_gpu {
    struct entity entity;
    bool exists;
    bool is_broken;  /* it is drained by a fault... */
    bool is_drained; /* ...or for another reason */
    bool is_missing; /* its host no longer reports it, which may pass */
    bool is_busy;    /* it runs a process... */
    bool is_foreign; /* ...though nothing of ours is on it */
    bool is_short_of_memory;
    struct mig_card *mig; /* NULL unless it is in that mode */
    int64_t mem_bytes;    /* 0 if unknown */
    int64_t left_at_ms;   /* when our work last left it */
    int64_t missed_at_ms; /* when it was first found missing; else 0 */
    struct gpu_share used[TENSE_COUNT];
    int32_t node;          /* a unit of its host's floorplan, or -1 */
    uint32_t island;       /* how many GPUs its NVLinks or Infinity Fabric join, itself included */
    uint32_t island_first; /* the lowest index among those */
    float power_limit_w;   /* NAN if unknown, as is the next */
    float link_bandwidth;  /* GB/s */
};

struct machine {
    bool up;      /* its agent is connected */
    bool is_lost; /* it is not, and its work has been given up */
    bool only_observes;
    bool is_drained; /* as a whole */
    bool is_short_of_memory;
    bool runs_images;
    bool runs_conda;
    const char *sole_user; /* one of the fleet's; or NULL */
    uint64_t purse;        /* if not 0, it is rented, and only for the consumers that have this */
    struct cluster_node *node; /* NULL unless it is one */
    struct assets capacity;
    struct assets used[TENSE_COUNT];
    int32_t member_counts[TENSE_COUNT];
    ARRAY(struct machine_gpu) gpus; /* by index */
    int32_t marked;                 /* grants that have extras, or traits that restrict */
    int32_t domain_keepers;         /* grants that keep more than this host to themselves */
    float power_cap_w;              /* 0 for none, as is the next */
    float rack_power_cap_w;
    struct layout_path *paths; /* between its first `path_count` GPUs, row by row */
    uint32_t path_count;
    const struct floorplan *plan; /* NULL until its agent has been heard from */
    struct entity entity;
    char *name;
    int64_t down_since_ms;
    int64_t left_at_ms;     /* when work last left it; or 0 */
    char *boot_id;          /* NULL if it has never joined, or has been forgotten */
    ARRAY(bool) bound_cpus; /* by index */
    ARRAY(struct lot *) lots;
    ARRAY(struct drain) drains;
    bool is_stale;    /* its values may have changed since they were read... */
    bool is_restated; /* ...static ones too */

    /* The scheduler's. */
    int64_t review_at_ms; /* when to read it again though nothing changes; or INT64_MAX */
    ARRAY(struct stray) strays;
    bool is_unsaved;
    bool is_counted_up;
    bool is_counted_awaited;
};

typedef ARRAY(struct machine *) machine_queue;

/* What a change of some resource's value calls for. */
enum bearing {
    BEARING_NONE,
    BEARING_STIRS,
    BEARING_RESTATES,
};

/* What a lot adds to its pool. */
struct lot_sums {
    struct assets capacity; /* what can be used, or is */
    struct assets lasting;  /* what can be, even once that work has gone */
    struct assets nominal;  /* with all of the hosts that are silent but not yet lost */
    struct assets receding; /* see grant_receding() */
    int64_t unseen;         /* nodes that are, and are not yet lost */
};

/* One group's part of one host. It lasts until the groups change, though it may come to be empty.
 */
struct lot {
    struct machine *machine;
    struct assets capacity; /* without GPUs that are broken */
    struct assets used[TENSE_COUNT];
    uint32_t first_gpu;   /* its GPUs' indexes run from here... */
    uint32_t end_gpu;     /* ...to before here */
    uint32_t absent_gpus; /* foreign or missing */
    uint32_t group;
    bool is_dirty;                /* the next, `sums` and the packer are out of date */
    int16_t freest_milli;         /* the most that is not planned for on one GPU */
    ARRAY(struct grant *) grants; /* in either tense */
    ARRAY(struct grant *) drafts; /* in neither: they are part of a choice that is being made */
    struct list earmarks;         /* the scheduler's */
    uint64_t found_in;            /* for one search at a time: its serial number... */
    uint64_t counted_in;
    int64_t count; /* ...and how many members it then had room for */
    struct pool *pool;
    uint32_t slot;     /* among its pool's lots */
    bool is_listed[2]; /* among its pool's open lots */
    struct lot_sums sums;
};

/* An amount of a consumable host value, in its unit. */
struct reserve {
    resource_id resource;
    const char *name;
    double amount;
    int64_t duration_ms; /* from the member's start; 0 for all of its life */
    bool decays;
};

struct node_share {
    uint32_t number; /* the kernel's */
    int64_t mem_bytes;
};

/* What few grants have. */
struct extras {
    ARRAY(struct reserve) reserves;
    ARRAY(struct node_share) nodes; /* that its memory is to come from... */
    enum numa_policy numa_policy;   /* ...and how strictly */
    bool roams;                     /* it may also use those of their CPUs that nobody holds */
};

/* What one member holds on one host. */
struct grant {
    struct assets amount;
    struct machine *machine;
    struct lot *lot;               /* NULL while it is in no ledger */
    size_t slot;                   /* among the lot's grants */
    ARRAY(struct layout_cpu) cpus; /* none if it may use any CPU that nobody holds */
    ARRAY(struct gpu_share) gpus;
    const struct traits *traits; /* they must not change while it is in a lot */
    struct extras *extras;       /* or NULL */
    int64_t started_at_ms;       /* 0 until then */
    bool is_in[TENSE_COUNT];
    bool binds;      /* it is to have CPUs of its own, which it may be given only as it starts */
    bool is_clear;   /* its room was idle when it was chosen */
    bool is_dormant; /* it is swapped out, so it strains nothing */
};

typedef ARRAY(struct lot *) lot_array;

struct pool {
    lot_array lots;
    /* As of fleet_survey(). */
    struct assets capacity; /* see `struct lot_sums` */
    struct assets lasting;
    struct assets nominal;
    struct assets receding;
    lot_array open[2]; /* those with room for work without GPUs, and with; see pool_reopen() */

    uint64_t entries; /* how often a grant has entered or left a tense in its lots */
    size_t churn;     /* changes since those were listed afresh */
    lot_array dirty;
    struct lot_sums sums;
    int64_t largest_gpu_bytes;
    struct packer *packer;
};

struct fleet {
    struct ontology *ontology;
    const struct governance *governance;
    /* By the host's row; NULL for one that is merely configured. */
    ARRAY(struct machine *) machines;
    machine_queue stale;
    uint8_t *bearings;     /* by resource, each an enum bearing */
    bool has_drifted;      /* any value has changed; the scheduler resets it */
    struct map sole_users; /* every name that a host has given as such, to a copy of itself */
    struct pool *pools;    /* by group */
    int64_t mem_bytes;     /* of all machines */
    uint64_t searches;
    struct map floorplans;
    ARRAY(struct domains *) domains;
    ARRAY(resource_id) kept_domains; /* by which any work has kept hosts to itself */
    bool has_rack_caps;
    bool may_repartition; /* some card, now or earlier */
    int64_t now_ms;       /* its caller's to set */
    int64_t eases_at_ms;  /* a search lowers it to when a reserve that it met shrinks */
    struct {
        resource_id maxmem, device_type, device_index, gpu_mem_total, gpu_healthy, gpu_processes;
        resource_id gpu_util, gpu_model, gpu_vendor, gpu_power_limit, gpu_temperature, gpu_links;
        resource_id gpu_link_bandwidth, device_numa_node, nvlink_domain, power_cap, rack_power_cap;
        resource_id cost_per_hour, datasets, disk_type, inlet_temperature, gpu_throttled, type;
        resource_id model, mem, cpu_pressure, mem_pressure, io_pressure;
        resource_id mem_boundary, container_runtime, conda, gpu_fault, gpu_fatal_xid;
        resource_id host_state, device_state, drain_reason;
        resource_id gpu_mem_boundary, gpu_mig_mode, gpu_mig_profile, gpu_mig_profiles, gpu_mig_busy;
        resource_id gpu_mig_available, gpu_mig_repartition;
        resource_id reaches[5]; /* by enum reach */
    } ids;
};

void fleet_init(struct fleet *fleet, struct ontology *ontology,
                const struct governance *governance);
void fleet_free(struct fleet *fleet);

/* Divides the hosts anew. Precondition: no grant is in a lot. */
void fleet_regroup(struct fleet *fleet, const struct governance *governance);

/* The machine of that name, added as down since `now_ms` if it is new. */
struct machine *fleet_add(struct fleet *fleet, struct slice name, int64_t now_ms);

/* NULL if no agent or allocation has named that host. */
struct machine *fleet_machine(const struct fleet *fleet, uint32_t row);

/* Each puts it among the stale. The second says that none of its static values has changed. */
void fleet_touch(struct fleet *fleet, struct machine *machine);
void fleet_stir(struct fleet *fleet, struct machine *machine);

/* For hosts that were read before their work was entered: whose a GPU's process is goes by that. */
void fleet_stir_all(struct fleet *fleet);

/* From now on, a change of that value has its host read again. */
static inline void fleet_mind(struct fleet *fleet, resource_id resource)
{
    if (fleet->bearings[resource] == BEARING_NONE)
        fleet->bearings[resource] = BEARING_STIRS;
}

/* Reads a machine's hardware from its values. One that is down keeps the hardware that it had.
 * Returns when it should be read again, or INT64_MAX. */
int64_t fleet_read(struct fleet *fleet, struct machine *machine, int64_t now_ms);

/* Divides what was read among the groups. */
void fleet_divide(struct fleet *fleet, struct machine *machine);

/* It is unseen at first. Precondition: it is no node yet. */
void fleet_make_node(struct machine *machine, struct slice cluster);

/* Leaves it with no hardware, as if it had never joined. Precondition: it is down. */
void fleet_forget(struct fleet *fleet, struct machine *machine);

/* What machine_serves() takes for work of that account, which may be NULL. It is the same for all
 * the accounts that no host tells apart, and changes only when `sole_users` grows. */
const char *fleet_user(const struct fleet *fleet, const char *account);

static inline bool machine_serves(const struct machine *machine, const char *user)
{
    return !machine->sole_user || !user || machine->sole_user == user;
}

/* Whether any of it may be closed to new work, though it is up. */
static inline bool machine_has_closures(const struct machine *machine)
{
    return machine->drains.count || machine->is_drained || machine->only_observes;
}

static inline bool machine_takes_work(const struct machine *machine)
{
    return machine->up && !machine->is_drained && !machine->only_observes;
}

/* The machine's lot in that group: added, empty, if it has none. */
struct lot *fleet_lot(struct fleet *fleet, struct machine *machine, uint32_t group);

/* Whether the group has any of the machine. */
bool machine_is_in(const struct machine *machine, uint32_t group);

static inline bool machine_gpu_is_usable(const struct machine_gpu *gpu)
{
    return gpu->exists && !gpu->is_broken && !gpu->is_drained && !gpu->is_missing &&
           !gpu->is_foreign;
}

static inline bool machine_gpu_may_linger(const struct machine_gpu *gpu, int64_t now_ms)
{
    return gpu->left_at_ms && now_ms - gpu->left_at_ms < FLEET_LINGER_MS;
}

/* Adds an entry for that index if need be. */
struct machine_gpu *machine_gpu(struct machine *machine, uint32_t index);

bool machine_cpu_is_bound(const struct machine *machine, uint32_t index);

/* Says that what is free in a lot may have changed. */
static inline void lot_touch(struct lot *lot)
{
    if (!lot->is_dirty)
        ARRAY_PUSH(&lot->pool->dirty, lot);
    lot->is_dirty = true;
}

/* Whether it counts work of which nothing is known just now. Then nothing in it is evicted. */
static inline bool pool_is_blind(const struct pool *pool)
{
    return pool->sums.unseen > 0;
}

/* Brings the pool's packer up to date. */
void pool_settle(struct pool *pool);

/* Sums each pool's capacity, and lists its open lots. */
void fleet_survey(struct fleet *fleet);

/* Says that room has been made in a lot. The lists of open lots only grow between surveys, so they
 * may hold a lot twice, or one that has filled. */
void pool_reopen(struct pool *pool, struct lot *lot);
