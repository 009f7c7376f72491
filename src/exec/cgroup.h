/* One cgroup, in whichever hierarchies its controllers are: version 1, version 2, or some of each.
 *
 *     BASE/tutti-TAG/JOB.ATTEMPT.RANK
 *
 * BASE is the agent's own cgroup or a configured one (exec/cgroup_survey.h), and TAG tells agents
 * apart. The level between, the tree, makes members compete for CPU only with each other. It is
 * made with its first member and removed with its last, so an idle host has nothing to clear up. */
#pragma once

#include "base/error.h"
#include "exec/gpu_nodes.h"
#include "exec/process.h"

enum cgroup_controller {
    CGROUP_MEMORY,
    CGROUP_CPU,
    CGROUP_CPUSET,
    CGROUP_DEVICES,
    CGROUP_CONTROLLERS,
};

/* It only names the cgroup. A zeroed one has no controllers, and every call does nothing to it. */
struct cgroup {
    char *folders[CGROUP_CONTROLLERS]; /* NULL for one that is not used; several may be alike */
    bool is_v2[CGROUP_CONTROLLERS];
};

struct cgroup_terms {
    int64_t mem_limit_bytes;      /* 0 for none */
    int64_t cpu_milli;            /* its weight */
    struct slice mem_nodes;       /* an array of those that it is bound to; or empty */
    const struct gpu_nodes *gpus; /* those that are not granted cannot be opened */
};

const char *cgroup_controller_name(enum cgroup_controller controller);

struct cgroup cgroup_below(const struct cgroup *parent, const char *name);
void cgroup_free(struct cgroup *cgroup);

/* As {CONTROLLER: {folder, version}}. Decoding gives the cgroup of that name below it. */
void cgroup_encode(const struct cgroup *cgroup, struct buffer *out);
struct cgroup cgroup_decode_below(struct slice map, const char *name);

/* Makes it, and its tree, with the CPUs of this process. Destroy it even if this fails. */
bool cgroup_create(const struct cgroup *cgroup, const struct cgroup_terms *terms,
                   struct error *error);

/* Like fork(), but the child is in the cgroup; or else it finds the cause in *failure. */
pid_t cgroup_fork(const struct cgroup *cgroup, int *failure);

/* Kills all that is in it, waits for that to go, and removes it. */
void cgroup_destroy(const struct cgroup *cgroup);

/* Removes it only if it is empty, and never waits. Returns whether it is gone. */
bool cgroup_remove(const struct cgroup *cgroup);

/* How many cgroups of its tree have a name that starts so. */
size_t cgroup_count_in_tree(const struct cgroup *cgroup, const char *prefix);

/* Writes one of the kernel's settings. It sets errno when it fails. */
__attribute__((format(printf, 3, 4))) bool cgroup_write(const char *folder, const char *file,
                                                        const char *format, ...);
