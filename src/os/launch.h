/* Starts another's program, from any thread. */
#pragma once

#include <sys/types.h>

/* It is found on the PATH, and leads a process group. It has no input, that output, and those
 * variables before this process's own. Both lists end with NULL. Returns 0 or an errno. */
int launch_program(const char *const *arguments, const char *const *variables, int output,
                   pid_t *pid);
