/* What a shim is told to run. The broker writes it, and the agent hands it on with its own part.
 *
 *     {job, attempt, rank, workdir, umask, time_limit_ms, grace_ms, stop_signal, cpus: [INDEX],
 *      command: [WORD], variables: {NAME: VALUE}, env: {NAME: VALUE}}
 *
 * `variables` are the member's own, and win over the submitter's `env`.
 * `cpus` are those that the member holds; with none it runs on whatever nobody holds. */
#pragma once

#include "schedule/job.h"
#include "schedule/report.h"

/* Checks an environment that a client sent: a map from names to strings, of bounded size. */
bool launch_check_environment(struct slice environment, struct error *error);

/* What is left of the job's time limit as that member starts, or REQUEST_UNSET. */
int64_t launch_time_limit_ms(const struct job *job, int64_t rank);

void launch_encode(const struct job *job, int64_t rank, struct slice environment,
                   struct buffer *out);
