/* The changes of a job's state, with their effects. Private to the scheduler. */
#pragma once

#include "schedule/steps.h"

/* Each `reason` is taken over, and may be NULL. */

/* Puts the job in the line and on the lists that its state calls for. */
void transition_file(struct scheduler *scheduler, struct job *job);

/* Makes holds of a choice in the board's lots, and leaves that empty. */
void transition_hold(struct scheduler *scheduler, struct job *job, struct board *board,
                     struct choice *choice);

/* Sets when it must have ended, and when it is expected to, if it starts at that time. */
void transition_set_end(struct job *job, int64_t from_ms);

/* Gives up one hold, or with NULL all. */
void transition_unhold(struct scheduler *scheduler, struct job *job, struct member *hold);

/* Starts those of its holds that it can. */
void transition_start(struct scheduler *scheduler, struct job *job);

/* For a job that is not active. */
void transition_end(struct scheduler *scheduler, struct job *job, enum job_state state,
                    char *reason, int64_t now_ms);

/* Asks the live members to stop. The job takes the verdict when they all have; JOB_WAITING requeues
 * it. The first verdict stands, except that a requeue gives way to any other. */
void transition_stop(struct scheduler *scheduler, struct job *job, enum job_state verdict,
                     char *reason, enum stop_mode mode);

/* Takes one member's room, or with NULL all of the job's. See purge_carry_out() for the rest. */
void transition_evict(struct scheduler *scheduler, struct job *job, struct member *only,
                      const struct job *beneficiary, struct choice *claim, enum ruling ruling);

/* For a running job's member that cannot go on. It is shed, or else the job is requeued. */
void transition_lose(struct scheduler *scheduler, struct member *member, const char *detail);

/* The same for one that could go on, but must make way. It counts as an eviction. */
void transition_displace(struct scheduler *scheduler, struct member *member, const char *detail);

/* Precondition: the report is of a live member, and says that it has ended. */
void transition_member_ended(struct scheduler *scheduler, const struct member_report *report);

void transition_emit(struct scheduler *scheduler, enum effect_type type, struct job *job);

/* Puts a member among its board's leaving. */
void transition_mark_leaving(struct scheduler *scheduler, struct member *member);
