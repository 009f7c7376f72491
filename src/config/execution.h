/* The `execution` section: how agents run members. Its strings last as the configuration does. */
#pragma once

#include <stdbool.h>

#include "base/array.h"
#include "govern/boundary.h"

struct reader;
struct yaml_node;

/* For a program that is not to be used, though it may be installed. */
#define EXECUTION_NO_PROGRAM "none"

struct execution {
    bool uses_cgroups;
    const char *cgroup_parent; /* as /proc/PID/cgroup spells it; NULL for the agent's own */
    const char *resctrl;       /* where it is mounted */
    struct boundaries boundaries;
    const char *slices_folder; /* see exec/gpu_slice.h */
    const char *mps_folder;    /* where a control daemon of MPS would have its pipes */

    int64_t member_log_bytes;
    int64_t total_log_bytes;
    int64_t keep_logs_ms;

    const char *prolog; /* or NULL, as is the next */
    const char *epilog;
    int64_t hook_timeout_ms;

    /* Each program is a path, a name on the PATH, or NULL for the first that is found. */
    const char *container_program;
    ARRAY(const char *) container_arguments;
    const char *conda_program;
};

struct execution execution_default(void);
void execution_free(struct execution *execution);

/* A reader_function. */
bool execution_read(struct reader *reader, const struct yaml_node *node, void *target);
