/* Starts a command in a member's cell, as a child of the shim and the leader of a process group. */
#pragma once

#include "exec/cell.h"
#include "exec/pmi.h"

struct command_order {
    struct slice words;    /* an array; if it is empty, the user's shell is run */
    const int *streams;    /* its three standard ones. For -1 it has an empty input */
    const struct pmi *pmi; /* or NULL */
    struct slice term;     /* replaces TERM, unless it is empty */
    bool is_visitor;       /* it joins a member that is running */
};

struct command_process {
    pid_t pid;
    int failure_fd;
};

/* It never waits for the child, which may hang on the user's files. It sets errno when it fails. */
bool command_start(struct command_process *process, const struct cell *cell,
                   const struct command_order *order);

/* How it ended, once it has been reaped with that status. *has_run is false if the report is of why
 * it could not be run. */
struct member_report command_finish(struct command_process *process, struct member_id id,
                                    int status, bool *has_run);
