/* The changes of a job's state, with their effects. Private to the scheduler. */
#pragma once

#include "schedule/scheduler.h"

/* Each `reason` is taken over, and may be NULL. */

/* Precondition: the demand fits now. */
void transition_start(struct scheduler *scheduler, struct job *job, const struct demand *demand,
                      int64_t now_ms);

/* For a job that holds nothing. */
void transition_end(struct scheduler *scheduler, struct job *job, enum job_state state,
                    char *reason, int64_t now_ms);

/* Asks the live members to stop. The job takes the verdict when they all have; JOB_WAITING requeues
 * it. The first verdict stands, except that a requeue gives way to any other. */
void transition_stop(struct scheduler *scheduler, struct job *job, enum job_state verdict,
                     char *reason, enum stop_mode mode);

/* Precondition: the report is of a live member, and says that it has ended. */
void transition_member_ended(struct scheduler *scheduler, const struct member_report *report,
                             int64_t now_ms);

void transition_emit(struct scheduler *scheduler, enum effect_type type, const struct job *job);
