/* Why a member ended, from all that its shim saw. */
#pragma once

#include "exec/cgroup_limits.h"
#include "schedule/report.h"

/* What first made the shim stop it, if that was not an order of the broker's. */
enum ending_cause {
    ENDING_OWN,
    ENDING_TERMINATED, /* a SIGTERM from outside */
    ENDING_TIMED_OUT,
    ENDING_HALTED,
    ENDING_CUT_OFF, /* from the broker, and it must never run twice */
    ENDING_MPI,
    ENDING_SWAP, /* that has failed */
};

struct ending {
    struct member_report command; /* how that itself ended */
    enum ending_cause cause;
    struct member_report mpi; /* for ENDING_MPI */
    struct error swap;        /* for ENDING_SWAP */
    int64_t gpu_bytes;        /* for ENDING_HALTED: what it used, if that was for a GPU's sake */
    bool was_told_to_stop;    /* by anyone */
    bool left_mpi_unfinished;
    enum cgroup_oom oom;
};

struct member_report ending_explain(const struct ending *ending, struct slice launch);
