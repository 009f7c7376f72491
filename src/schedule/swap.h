/* A job of one member that is swapped out goes on running, but holds only host memory: its own, and
 * room for its GPUs' state.
 *
 *     in ---> going ---> out ---> in
 *
 * As it begins to go, its CPUs and GPUs pass to a *husk*, a member without a rank that is leaving.
 * That is released when the host reports the turn complete, and then records what the job is to
 * come back to. The job waits in line for those very GPUs as any request would, unless it is
 * *parked*. Meanwhile it can be evicted for its memory, and then starts afresh. */
#pragma once

#include "schedule/scheduler.h"

/* Swaps out a running job until it is woken, or parks one that is out already. False if it may not
 * swap, or its host lacks the memory. */
bool swap_park(struct scheduler *scheduler, struct job *job, int64_t now_ms);

/* Lets a parked job come back. It does nothing to any other. */
void swap_wake(struct scheduler *scheduler, struct job *job, int64_t now_ms);

/* Whether a job that is out needs a GPU that a running one has. */
bool swap_contends(const struct job *swapped, const struct job *running);

/* Whether one that is out would find idle room now, if it were not tied to its GPUs. */
bool swap_could_start_afresh(struct scheduler *scheduler, const struct job *job);

/* What tells its host of its latest turn. */
struct effect swap_order(const struct job *job);

/* The rest is private to the scheduler. */

/* Whether it runs, may swap, and has the host memory for that. */
bool swap_is_possible(const struct allocation *allocation);

/* False as swap_park() is. False too if it would be in the way of `claim`, which may be NULL. */
bool swap_out(struct scheduler *scheduler, struct job *job, struct choice *claim, bool parks);

/* If its hold fits the present. */
void swap_in(struct scheduler *scheduler, struct job *job);

/* For a current member that runs. */
void swap_note_report(struct scheduler *scheduler, struct job *job, int64_t turn);

/* Gives up on one that is out, if a drain or a change of groups keeps it from its GPUs. */
void swap_review(struct scheduler *scheduler, struct job *job);

/* What it needs to come back, into an initialised request. */
void swap_describe_return(const struct job *job, struct request *request);
