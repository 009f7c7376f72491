/* Every process of a member. As their subreaper the shim inherits each orphan, in whatever session,
 * so the member has ended when the shim has no children. A PMIx server does not count.
 *
 *     running    the command runs
 *     stopping   a signal has gone to every process; at `deadline_ms` the grace is over
 *     killing    every process is killed, again and again, until none is left
 *
 * With Podman, signals go to the processes in the container, and Podman's own are left to record
 * its end. Killed first, they would leave it listed as running, and without root Podman then
 * refuses all of that user's commands. */
#pragma once

#include "exec/pmi.h"

enum brood_phase {
    BROOD_RUNNING,
    BROOD_STOPPING,
    BROOD_KILLING,
};

struct brood {
    const struct pmi *pmi; /* or NULL */
    void (*reaped)(void *context, pid_t pid, int status);
    void *context;
    pid_t command; /* the leader of a process group; 0 once it has been reaped */
    bool is_podman;
    enum brood_phase phase;
    int64_t deadline_ms;    /* on the steady clock */
    int64_t spare_until_ms; /* Podman's own processes are not killed before this */
};

/* The grace runs from the first signal; a later one can only shorten it. */
void brood_stop(struct brood *brood, int signal, int64_t grace_ms);

/* Call it again at each deadline. */
void brood_kill(struct brood *brood);

/* Never waits. False once none of the member is left. */
bool brood_reap(struct brood *brood);
