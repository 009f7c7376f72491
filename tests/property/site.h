/* The world's own account of its hosts, and of what its jobs ask for. The scheduler is told the
 * same in values and requests, and the checks of placement go by this alone. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    MOST_HOSTS = 5,
    MOST_GPUS = 8,
    MOST_NODES = 4,
    MOST_MEMBERS = 5,
    MOST_NEEDS = 128,
};

#define BIT(number) (1U << (number))

/* A host has each as the number of one of its words, from 1; or 0 if it is unknown. */
enum fact {
    FACT_NAME,
    FACT_RACK,
    FACT_BLOCK,
    FACT_ZONE,
    FACT_REGION,
    FACT_NVLINK_DOMAIN,
    FACT_THREADS,
    FACT_ARCH, /* from here on they are drawn for each host alone */
    FACT_AVX512,
    FACT_MEM_BANDWIDTH,
    FACT_L3_CACHE,
    FACT_DISK_TYPE,
    FACT_DISK_IOPS,
    FACT_DISK_THROUGHPUT,
    FACT_NET_BANDWIDTH,
    FACT_RDMA,
    FACT_MITIGATIONS,
    FACT_JURISDICTION,
    FACT_CLASSIFICATION,
    FACT_TEE,
    FACT_SECURE_BOOT,
    FACT_TPM,
    FACT_CONFIDENTIAL,
    FACT_HIPAA, /* these two come and go */
    FACT_ATTESTED,
    FACT_PRICE,
    FACT_DATASETS,
    FACT_INLET,
    FACT_PRESSURE,
    FACT_LICENCE, /* the stocks */
    FACT_TOKEN,
    FACT_DISK,
    FACT_COUNT,
};

enum stock {
    STOCK_LICENCE,
    STOCK_TOKEN,
    STOCK_DISK,
    STOCK_COUNT,
};

/* In this world each lies within the next. */
enum unit {
    UNIT_THREAD,
    UNIT_CORE,
    UNIT_L3,
    UNIT_NODE,
    UNIT_PACKAGE,
    UNIT_COUNT,
};

enum wiring {
    WIRING_UNKNOWN,
    WIRING_PCIE,
    WIRING_SWITCH,
    WIRING_PAIRS,
    WIRING_CUBE,
    WIRING_FABRIC,
    WIRING_COUNT,
};

enum gpu_model {
    MODEL_UNKNOWN,
    MODEL_A10,
    MODEL_A100,
    MODEL_H100,
    MODEL_MI300,
    MODEL_COUNT,
};

/* Its threads are numbered so that those of a unit are together, which the kernel's are not. */
struct host {
    int cpus, gpus;
    int64_t mem_bytes, gpu_mem_bytes;
    int boots;
    bool is_up;
    uint8_t facts[FACT_COUNT];
    int threads_in[UNIT_COUNT];
    enum wiring wiring;
    enum gpu_model models[MOST_GPUS];
    unsigned broken, ever_broken; /* GPUs */
    unsigned drained, ever_drained;
    bool is_drained;
    bool has_strays;                     /* members that were given up still run there */
    int64_t deadlines_ms[1 + MOST_GPUS]; /* of its own drain, and then of each GPU's */
    int power_cap_w, rack_power_cap_w;
};

/* Some members of one shape. */
struct part {
    int members;
    int64_t cpu_milli, mem_bytes, gpu_milli, gpu_mem_bytes; /* 0 if it is not named */
    unsigned shunned;                                       /* hosts */
    bool is_on_one_host;
    int ptile, block;
    bool reserves;   /* the job's rusage is its own */
    int unit_count;  /* `affinity`: so many... */
    enum unit unit;  /* ...of these... */
    int most_within; /* ...within so many, unless that is 0... */
    enum unit within;
    enum unit whole;
    bool binds_memory;
};

struct way {
    struct part parts[2];
    int part_count;
    int64_t delay_ms;
};

enum scope {
    SCOPE_MEMBER,
    SCOPE_HOST,
    SCOPE_JOB,
};

enum nerve {
    NERVE_MEMORY,
    NERVE_L3,
    NERVE_CLOCK,
    NERVE_DISK,
    NERVE_COUNT,
};

enum {
    FEELS_MEDIUM = 2,
    FEELS_CRITICAL = 4,
    LINK_GB_PER_S = 25,
    DISK_UNIT_MIB = 1024,
};

struct wants {
    bool is_plain; /* it names only amounts and hosts */
    bool needs[MOST_NEEDS];
    struct way ways[2];
    int way_count;
    int least; /* members; 0 unless it is elastic */

    unsigned refused[FACT_COUNT]; /* the set of each fact's numbers */
    unsigned refused_models;
    bool needs_large_gpus;
    int most_watts;
    double budget;
    bool is_partner, needs_partner;

    bool is_linked, is_fully_linked, is_over_pcie;
    unsigned refused_wirings;
    int least_links, island_gpus;

    bool is_local, is_placed; /* by NUMA node: strictly, and in any way */
    bool is_interleaved;
    int most_nodes;
    enum unit whole;

    uint64_t same, unique; /* sets of facts */
    int most_racks, least_in_rack;
    bool is_balanced, is_tight;
    bool is_scattered;
    enum fact scatter;
    bool has_wishes;

    bool keeps_host, keeps_rack, keeps_tenant, slows_clock;
    int feels[NERVE_COUNT];

    int amounts[STOCK_COUNT]; /* licences, or else tokens; and GiB of disk for each member */
    enum scope scope;
    int64_t duration_ms;
    bool decays;

    bool checkpoints, is_best_effort, is_interactive;
    int64_t after; /* a job, or 0 */
};

static inline bool wants_has_forms(const struct wants *wants)
{
    return wants->way_count > 1 || wants->ways[0].part_count > 1;
}

static inline int host_units(const struct host *host, enum unit unit)
{
    return host->cpus / host->threads_in[unit];
}

static inline int host_gpu_node(const struct host *host, int gpu)
{
    return gpu * host_units(host, UNIT_NODE) / host->gpus;
}

/* From the kernel's numbers. Nodes have only even ones. */
static inline int host_thread(const struct host *host, uint32_t index)
{
    int cores = host_units(host, UNIT_CORE);
    return (int)index % cores * host->threads_in[UNIT_CORE] + (int)index / cores;
}

static inline int host_node(uint32_t number)
{
    return (int)number / 2;
}

/* Which rack, say, it is in; 0 for none. */
static inline int host_domain(const struct host *host, enum fact fact)
{
    bool stands_in = fact == FACT_BLOCK && !host->facts[fact] && host->facts[FACT_NVLINK_DOMAIN];
    return stands_in ? 8 + host->facts[FACT_NVLINK_DOMAIN] : host->facts[fact];
}

/* The NVLinks, or links of Infinity Fabric, between two GPUs. */
int host_links(const struct host *host, int a, int b);

/* Each is -1 if it is unknown. */
double host_number(const struct host *host, enum fact fact);
int host_watts(const struct host *host, int gpu);

const char *fact_name(enum fact fact);
