/* What a request says beyond its amounts: the hardware, workload, policy and security sections.
 *
 * Fields that a flag also sets (cores, capacity, count, slice, size, min_size, max_runtime,
 * priority, preemptible) are in `struct request`. A zeroed spec says nothing: each enum begins with
 * "unstated", a number that is not given is 0, and a text is NULL. */
#pragma once

#include <float.h>
#include <math.h>

#include <stdint.h>

#include "base/array.h"
#include "base/buffer.h"

enum comparison {
    COMPARE_NONE,
    COMPARE_ABOVE,
    COMPARE_AT_LEAST,
    COMPARE_AT_MOST,
    COMPARE_BELOW,
};

/* Its number is in the unit of the host value that it is compared with. */
struct bound {
    enum comparison comparison;
    double number;
};

/* Numbers that differ only by rounding, as 3 times 0.1 does from 0.3, are equal. */
static inline bool bound_admits(struct bound bound, double number)
{
    if (fabs(number - bound.number) <= FLT_EPSILON * fabs(bound.number))
        number = bound.number;
    switch (bound.comparison) {
    case COMPARE_ABOVE:
        return number > bound.number;
    case COMPARE_AT_LEAST:
        return number >= bound.number;
    case COMPARE_AT_MOST:
        return number <= bound.number;
    case COMPARE_BELOW:
        return number < bound.number;
    default:
        return true;
    }
}

enum degree {
    DEGREE_UNSTATED,
    DEGREE_LOW,
    DEGREE_MEDIUM,
    DEGREE_HIGH,
    DEGREE_CRITICAL
};

typedef ARRAY(char *) word_array;

enum numa_policy {
    NUMA_UNSTATED,
    NUMA_STRICT_LOCAL,
    NUMA_PREFERRED,
    NUMA_INTERLEAVE
};
enum link_type {
    LINK_UNSTATED,
    LINK_NVLINK,
    LINK_INFINITY_FABRIC,
    LINK_HIGH_BANDWIDTH,
    LINK_PCIE
};
enum link_shape {
    LINKS_UNSTATED,
    LINKS_FULLY_CONNECTED,
    LINKS_CONNECTED
};

struct spec_hardware {
    char *architecture; /* as `arch` spells it */
    word_array isa;     /* names of boolean host values */
    int64_t threads_per_core;
    char *gpu_type;
    struct bound gpu_mem_mib;
    int64_t gpu_burst_bytes;
    char *mig;
    bool may_swap;
    struct bound mem_bandwidth;
    struct bound l3_cache;
    enum numa_policy numa_policy;
    int64_t numa_domains;
    char *disk_type; /* as `disk_type` spells it */
    int64_t disk_bytes;
    struct bound disk_iops;
    struct bound disk_throughput;
    struct bound net_bandwidth;
    bool needs_rdma; /* network.latency is low */
    enum link_type link_type;
    int64_t link_domain_gpus;
    enum link_shape link_shape;
    struct bound link_bandwidth; /* GB/s between two of the devices */
};

enum job_type {
    JOB_TYPE_UNSTATED,
    JOB_TYPE_BATCH,
    JOB_TYPE_SERVICE,
    JOB_TYPE_INTERACTIVE
};

/* What work may be sensitive to. */
enum strain {
    STRAIN_MEMORY_BANDWIDTH,
    STRAIN_L3_CACHE,
    STRAIN_CPU_FREQUENCY,
    STRAIN_DISK_IOPS,
    STRAIN_NETWORK_LATENCY,
    STRAIN_COUNT,
};

enum traffic {
    TRAFFIC_UNSTATED,
    TRAFFIC_NONE,
    TRAFFIC_POINT_TO_POINT,
    TRAFFIC_BROADCAST,
    TRAFFIC_PARAMETER_SERVER,
    TRAFFIC_ALL_REDUCE,
    TRAFFIC_ALL_TO_ALL,
};

enum locality {
    LOCALITY_UNSTATED,
    LOCALITY_NONE,
    LOCALITY_WEAK,
    LOCALITY_STRONG
};
enum access {
    ACCESS_UNSTATED,
    ACCESS_SEQUENTIAL,
    ACCESS_RANDOM
};

enum gang {
    GANG_UNSTATED,
    GANG_TOGETHER,
    GANG_APART /* only for one member */
};
enum dependencies {
    DEPENDENCIES_UNSTATED,
    DEPENDENCIES_NONE,
    DEPENDENCIES_DAG
};

struct spec_workload {
    enum job_type type;
    enum gang gang;
    enum dependencies dependencies;
    int64_t estimated_ms;
    int64_t checkpoint_ms;
    enum degree sensitivity[STRAIN_COUNT];
    enum traffic traffic;
    enum degree traffic_volume;
    enum degree traffic_frequency;
    word_array datasets;
    enum locality locality;
    int64_t working_set_bytes;
    enum access access;
};

enum service_class {
    CLASS_UNSTATED,
    CLASS_LATENCY_CRITICAL,
    CLASS_BATCH,
    CLASS_BEST_EFFORT
};
enum thrift {
    THRIFT_UNSTATED,
    THRIFT_MINIMIZE,
    THRIFT_BALANCED
};
enum density {
    DENSITY_UNSTATED,
    DENSITY_PACK,
    DENSITY_SPREAD
};
enum constraint_operator {
    CONSTRAINT_IN,
    CONSTRAINT_NOT_IN,
    CONSTRAINT_UNIQUE,
    CONSTRAINT_SAME
};

struct constraint {
    char *attribute; /* the name of a host value */
    enum constraint_operator operator;
    word_array values;
};

struct spec_policy {
    enum service_class class;
    struct bound latency_p99_ms;
    double availability_pct;
    enum thrift cost;
    struct bound power_w;
    bool avoids_hotspots;
    enum density density;
    struct bound cost_per_hour;
    char *colocate_with;
    char *spread_across; /* hname, rack, block, zone or region */
    ARRAY(struct constraint) constraints;
    char *preferred_region;
};

enum isolation {
    ISOLATION_UNSTATED,
    ISOLATION_SHARED,
    ISOLATION_DEDICATED_CPU,
    ISOLATION_DEDICATED_HOST,
    ISOLATION_DEDICATED_RACK,
};

enum classification {
    DATA_UNSTATED,
    DATA_PUBLIC,
    DATA_INTERNAL,
    DATA_CONFIDENTIAL,
    DATA_RESTRICTED,
};

struct spec_security {
    enum isolation isolation;
    enum degree noise_mitigation;
    bool separates_tenants;
    bool guards_side_channels;
    word_array regions; /* any of them */
    word_array jurisdictions;
    word_array certifications; /* names of boolean host values, all needed */
    enum classification classification;
    word_array tees; /* any of them */
    bool needs_attestation;
    bool needs_secure_boot;
    bool needs_tpm;
    bool needs_confidential_computing;
};

/* The copies of a request share one, so it changes only through request/spec_field.h. */
struct spec {
    size_t sharers; /* its holders, less one */
    struct spec_hardware hardware;
    struct spec_workload workload;
    struct spec_policy policy;
    struct spec_security security;
};

/* Both take NULL. */
struct spec *spec_share(struct spec *spec);
void spec_release(struct spec *spec);

/* Makes *spec one that nobody else holds, by copying or creating it if need be, and returns it. */
struct spec *spec_edit(struct spec **spec);

/* As nested maps, which a request file could hold. Equal specs give equal bytes. */
void spec_encode(const struct spec *spec, struct buffer *out);
