/* Starting a shim, and clearing up after one that was killed. */
#pragma once

#include "exec/process.h"

enum {
    SPAWN_PASSED_FD = 3
};

/* Runs `tutti COMMAND` in a session of its own, with every signal blocked and the order as its
 * input. It also gets `passed`, unless that is -1. Returns 0 or an errno. */
int spawn_self(const char *command, struct slice order, int passed, pid_t *pid);

/* Runs this executable as a shim, in a new session, on `cpus`. The order reaches it through memory,
 * so the environment in it never touches a disk. Returns 0 or an errno. */
int spawn_shim(struct slice order, const struct cpu_mask *cpus, pid_t *pid);

/* Kills the processes that bear a member's mark, and their descendants. */
void spawn_kill_strays(const char *claim_path);
