/* The commands, each with the form of `run` in struct command. */
#pragma once

#include "cli/invocation.h"

typedef int command_fn(struct invocation *invocation, struct error *error);

/* Tables by concern, each of which ends with a row that has no name. */
extern const struct command daemon_commands[], join_commands[], access_commands[],
    member_commands[], drain_commands[], backup_commands[], service_commands[], serve_commands[],
    model_commands[], classify_commands[], cloud_commands[];

command_fn command_entities, command_schema;                        /* query.c */
command_fn command_validate;                                        /* validate.c */
command_fn command_fields;                                          /* fields.c */
command_fn command_consumers;                                       /* consumers.c */
command_fn command_apply, command_revisions;                        /* apply.c */
command_fn command_sim;                                             /* sim.c */
command_fn command_run, command_submit;                             /* submit.c */
command_fn command_deploy;                                          /* deploy.c */
command_fn command_plan;                                            /* plan.c */
command_fn command_jobs, command_job, command_cancel, command_wake; /* jobs.c */
command_fn command_why;                                             /* why.c */
command_fn command_usage;                                           /* usage.c */
command_fn command_logs, command_wait;                              /* follow.c */
