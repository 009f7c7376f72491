/* The commands that start or reach a job's members, or look at the host that runs them. */
#pragma once

#include "cli/commands.h"

command_fn command_exec;   /* exec.c */
command_fn command_doctor; /* doctor.c */

/* From the text that a flag was given, unless that is NULL. */
bool members_read_number(const char *flag, const char *text, int64_t least, int64_t *number,
                         struct error *error);

/* Refuses the description of an array. */
bool members_check_is_one(struct slice job, struct error *error);
