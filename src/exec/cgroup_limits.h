/* Each controller's files, in both versions: what is written to them, and what is read. */
#pragma once

#include "exec/cgroup.h"

/* For cgroup_create(), once the folders exist. `tree` is the one above that controller's. */
bool cgroup_limits_apply(const struct cgroup *cgroup, enum cgroup_controller controller,
                         const char *tree, const struct cgroup_terms *terms, struct error *error);

/* Gives a new cpuset of version 1, which starts empty, the CPUs and memory nodes of its parent. */
bool cgroup_inherit_cpuset(const char *folder);

bool cgroup_set_cpus(const struct cgroup *cgroup, const struct cpu_mask *cpus);

/* Changes a limit that it has; 0 does nothing. */
void cgroup_set_memory_limit(const struct cgroup *cgroup, int64_t bytes);

/* What cannot be reclaimed without swap, or -1 if that is unknown. */
int64_t cgroup_memory_used(const struct cgroup *cgroup);

/* Has the kernel take back all that it can: page cache, and with swap the rest. It may block. */
void cgroup_reclaim(const struct cgroup *cgroup);

enum cgroup_oom {
    CGROUP_OOM_NONE,
    CGROUP_OOM_AT_LIMIT, /* the kernel has killed a process of it, at its own limit */
    CGROUP_OOM_ABOVE,    /* or since the host, or a cgroup above, ran out */
};

enum cgroup_oom cgroup_oom(const struct cgroup *cgroup);
