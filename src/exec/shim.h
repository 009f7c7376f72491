/* The shim: one small process for each member, in a session of its own, that outlives the agent.
 *
 * It is the subreaper of everything that the member starts, owns the output, the terminal and the
 * time limit, and ends only when all of those processes have. exec/shim_files.h lists its files.
 *
 * Its standard input is {state_dir, site, launch, contact_ms}. `site` is as in exec/outfit.h, with
 * {max_open_files, resctrl}. With `is_orphan`, `launch` is the claim of a shim that was killed, and
 * this one only clears up after it. */
#pragma once

#include <signal.h>

#include "schedule/report.h"

#define SHIM_COMMAND "shim"

/* The agent's signals, which must be blocked when the shim is started. This one kills the member,
 * to save the memory that others have reserved. If that is a GPU's, its value is the bytes in use.
 */
#define SHIM_SIGNAL_HALT SIGUSR1

/* This one opens the hatch. Few members are ever visited, and a socket's file is dear. */
#define SHIM_SIGNAL_KNOCK SIGIO

/* This one's value is a new `contact_ms`: when, on the steady clock, the agent sent the last call
 * that the broker answered. */
#define SHIM_SIGNAL_CONTACT (SIGRTMIN + 1)

/* This one's value is a turn; see exec/swapper.h. */
#define SHIM_SIGNAL_SWAP (SIGRTMIN + 2)

/* SIGTERM stops a member too, but is left to others, such as a host that is shutting down. */
static inline int shim_signal(enum stop_mode mode)
{
    return mode == STOP_KILL ? SIGQUIT : mode == STOP_INTERRUPT ? SIGINT : SIGUSR2;
}

/* The whole life of a shim. It returns 0, or the errno that kept it from using its files. */
int shim_main(void);
