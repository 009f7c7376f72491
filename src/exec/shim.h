/* The shim: one small process for each member, in a session of its own, that outlives the agent.
 *
 * It is the subreaper of everything that the member starts, owns the output and the time limit, and
 * ends only when all of those processes have. It shares three files with the agent:
 *
 *     members/JOB.ATTEMPT.RANK        its claim, {pid, start_time, boot_id, cpus, roams}. Only one
 *                                     shim can make it, and none runs a command without it.
 *     members/JOB.ATTEMPT.RANK.end    the member's report, written last
 *     logs/JOB.ATTEMPT.RANK           the output (wire/output.h)
 *
 * Its standard input is {launch, state_dir, max_open_files}. */
#pragma once

#include <signal.h>

#include "schedule/report.h"

#define SHIM_COMMAND "shim"

/* Every process of a member inherits this variable, which holds the path of the claim. */
#define SHIM_MARK "TUTTI_MEMBER"

/* How the agent asks a shim to stop its member. These must be blocked when the shim is started.
 * SIGTERM stops it too, but is left to others, such as a host that is shutting down. */
static inline int shim_signal(enum stop_mode mode)
{
    return mode == STOP_KILL ? SIGQUIT : mode == STOP_INTERRUPT ? SIGINT : SIGUSR2;
}

enum shim_file {
    SHIM_CLAIM,
    SHIM_END,
    SHIM_LOG,
};

/* The caller frees the path. */
char *shim_path(const char *state_dir, struct member_id id, enum shim_file file);

/* The whole life of a shim. It returns 0, or the errno that kept it from using its files. */
int shim_main(void);
