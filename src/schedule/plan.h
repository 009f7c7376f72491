/* Says where a request would go and why, or why not. docs/openapi.yaml describes the answer. */
#pragma once

#include "schedule/scheduler.h"

/* Appends the answer for a job that has not been submitted, and that the caller keeps. No decision
 * of the scheduler's is changed by it. False if the job is invalid. */
bool plan_describe(struct scheduler *scheduler, struct job *job, int64_t now_ms, struct buffer *out,
                   struct error *error);

/* For schedule/plan.c: what bore on a choice, or with an empty one on a refusal. */
void plan_put_reasons(struct scheduler *scheduler, const struct job *job, enum horizon horizon,
                      const struct choice *choice, struct msgpack_open map);
