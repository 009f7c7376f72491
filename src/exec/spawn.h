/* Starting this executable as a shim or a shim's helper, and clearing up after a killed shim. */
#pragma once

#include "exec/cell.h"
#include "exec/words.h"

enum {
    SPAWN_PASSED_FD = 3
};

/* Runs `tutti COMMAND` as the member's user, in the cell's shared cgroup and a session of its own.
 * Every signal is blocked, the order is its input, and it also gets `passed`. Returns the pid, or
 * -1 with errno. */
pid_t spawn_helper(const struct cell *cell, const char *command, struct slice order, int passed,
                   const struct words *environment);

/* Runs this executable as a shim, in a new session, on `cpus`. The order reaches it through memory,
 * so the environment in it never touches a disk. Returns 0 or an errno. */
int spawn_shim(struct slice order, const struct cpu_mask *cpus, pid_t *pid);

/* Kills the processes that bear a member's mark, and their descendants. */
void spawn_kill_strays(const char *claim_path);
