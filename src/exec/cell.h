/* All that a member's processes are given and held to: its order, account, cgroup and devices.
 * The shim keeps the agent's privileges, and each process that it starts for the member enters the
 * cell before it touches anything that the member's user chose. */
#pragma once

#include "exec/account.h"
#include "exec/cgroup.h"
#include "schedule/report.h"

/* As the folder of its pipes, this keeps a process from MPS. */
#define CELL_NO_MPS "/dev/null"

struct cell {
    struct slice site;   /* the agent's part of the order; see exec/outfit.h */
    struct slice launch; /* the broker's; see schedule/launch.h */
    struct member_id id;
    char *state_dir;
    char *name; /* JOB.ATTEMPT.RANK */
    struct cgroup cgroup;
    struct cgroup shared; /* for what serves all of the attempt's members on this host */
    /* As of cell_build(). */
    struct account account;
    struct gpu_nodes gpus;
    bool hides_gpus;    /* so that libraries count from 0 among those that are granted */
    char *slice_folder; /* see exec/gpu_slice.h; or NULL */
};

/* The order must outlive it. This makes nothing yet. */
void cell_init(struct cell *cell, struct slice order);
void cell_free(struct cell *cell);

/* The order's entry for the GPU of which it has a slice; or empty. */
struct slice cell_shared_gpu(const struct cell *cell);

/* Each error here and below is a phrase that follows "it". */
bool cell_build(struct cell *cell, struct error *error);

/* Makes the shared cgroup, unless another shim has. It has the member's limits, and no GPUs. */
bool cell_build_shared(const struct cell *cell, struct error *error);

/* Kills whatever is left in its cgroup, and removes that. */
void cell_demolish(const struct cell *cell);

/* Like fork(). The child is in `cgroup`, which is one of the cell's, and must then call
 * cell_enter() with *failure. */
pid_t cell_fork(const struct cell *cell, const struct cgroup *cgroup, int *failure);

/* Drops the privileges. */
bool cell_enter(const struct cell *cell, int failure, struct error *error);
