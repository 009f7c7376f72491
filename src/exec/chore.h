/* Runs a program to its end, for a shim that has nothing else to do: a hook, or some clearing up.
 */
#pragma once

#include <signal.h>

#include "exec/cell.h"
#include "exec/words.h"

struct chore {
    struct words arguments; /* the first is a path */
    struct words environment;
    int64_t timeout_ms;      /* its process group is then killed */
    const struct cell *cell; /* to run it in, with the member's environment instead; or NULL */
    const sigset_t *stops;   /* it is killed if one of these is pending, which stays so; or NULL */
};

/* Its process group is also killed if the shim dies first. Frees the words. The error is a phrase
 * such as "exited with status 1: " and its last line. */
bool chore_run(struct chore chore, struct error *error);
