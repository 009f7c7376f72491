/* One run of an ELIM: a session of its own, whose standard output is a terminal.
 *
 * The terminal makes scripts that never flush print each line at once, and hangs up on the session
 * if this process is killed. Where there are no terminals, a pipe stands in. */
#pragma once

#include <sys/types.h>

#include "sense/elim_program.h"

struct elim_process {
    pid_t pid;
    int output_fd; /* both are the caller's to close */
    int error_fd;
};

/* Does not wait for the exec. If that fails, the process says why and exits with status 127. */
bool elim_process_start(struct elim_process *process, const struct elim_program *program,
                        struct error *error);

/* Signals everything in the session. Precondition: it has not been reaped. */
void elim_process_signal(const struct elim_process *process, int signal_number);

/* If the ELIM has ended, kills what is left of its session and gives its wait status. */
bool elim_process_reap(const struct elim_process *process, int *status);
