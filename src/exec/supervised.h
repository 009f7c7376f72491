/* The supervisor's state, and how it shares out the CPUs. Private to it. */
#pragma once

#include "base/map.h"
#include "exec/resctrl.h"
#include "exec/supervisor.h"
#include "net/ticker.h"
#include "net/watch.h"

struct supervised {
    struct supervisor *supervisor;
    struct member_report report;
    pid_t shim;
    bool is_child;      /* rather than adopted */
    bool is_orphan;     /* its first shim was killed */
    struct watch *exit; /* on the shim's pidfd; NULL once the member has ended */
    struct cgroup cgroup;
    int64_t mem_bytes;
    struct buffer gpus;
    int64_t wanted_turn; /* its report has the one that it has completed */
    struct cpu_mask held;
    struct cpu_mask range; /* of which it may also use what nobody holds */
    bool bound;
    bool roams;
    bool is_guarded;
    bool has_lease;
};

struct supervisor {
    struct supervisor_options options;
    uv_loop_t *loop;
    char *boot_id;
    struct map members;
    int64_t contact_ms;       /* long ago, until the broker has answered */
    struct ticker *swap_poll; /* NULL until it is needed */
    struct resctrl resctrl;
    struct cpu_mask all_cpus;
    struct cpu_mask free_cpus;    /* those that no running member holds */
    struct cpu_mask shared_cpus;  /* the same, as of when there last were any */
    struct cpu_mask guarded_cpus; /* as resctrl was last told */
};

void supervised_open_cpus(struct supervisor *supervisor);

/* Where it may run now. */
struct cpu_mask supervised_cpus(const struct supervised *member);

/* Keeps every member off the CPUs that others hold, and off the guarded ones' part of the caches.
 */
void supervised_share_cpus(struct supervisor *supervisor);
