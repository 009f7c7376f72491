/* The ledger of the hosts: what each has, and how much of that is given out.
 *
 * What is given out is recorded by the kernel's CPU numbers and the driver's GPU numbers, apart
 * from what a host has. So allocations can be restored before their hosts have been heard from. */
#pragma once

#include "base/array.h"
#include "ontology/ontology.h"

enum {
    FLEET_MAX_CPU_INDEX = 1 << 16,
    FLEET_MAX_GPU_INDEX = 1 << 10,
};

struct machine_cpu {
    uint32_t index;
    uint32_t numa_node;
};

/* All or part of one GPU. */
struct gpu_share {
    uint32_t index;
    int64_t milli;
    int64_t mem_bytes;
};

struct machine {
    struct entity entity;
    char *name;
    bool up;                        /* its agent is connected */
    int64_t down_since_ms;          /* while it is not */
    char *boot_id;                  /* NULL until its agent has been heard from */
    ARRAY(struct machine_cpu) cpus; /* in topological order */
    struct {
        int64_t cpu_milli;
        int64_t mem_bytes;
        ARRAY(bool) cpus;             /* by index: bound to a member */
        ARRAY(struct gpu_share) gpus; /* by index */
    } used;
};

/* What one member holds on one host. */
struct grant {
    struct machine *machine;
    int64_t cpu_milli;
    int64_t mem_bytes;
    ARRAY(struct machine_cpu) cpus; /* none if it may use any CPU that nobody holds */
    ARRAY(struct gpu_share) gpus;
};

struct fleet {
    struct ontology *ontology;
    ARRAY(struct machine *)
    machines; /* by the host's row; NULL for one that is merely configured */
    struct {
        resource_id maxmem, device_type, device_index, gpu_mem_total, gpu_healthy, gpu_processes;
    } ids;
};

void fleet_init(struct fleet *fleet, struct ontology *ontology);
void fleet_free(struct fleet *fleet);

/* The machine of that name, added as down since `now_ms` if it is new. */
struct machine *fleet_add(struct fleet *fleet, struct slice name, int64_t now_ms);

/* NULL if no agent or allocation has named that host. */
struct machine *fleet_machine(const struct fleet *fleet, uint32_t row);

bool machine_cpu_is_bound(const struct machine *machine, uint32_t index);
struct gpu_share machine_gpu_use(const struct machine *machine, uint32_t index);

/* Enters a grant in its machine's ledger; releasing takes it out again. */
void grant_charge(const struct grant *grant);
void grant_release(const struct grant *grant);
void grant_free(struct grant *grant);
