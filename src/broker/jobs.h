/* Calls about jobs. Those that take {id} answer with what it names; see broker/subject.h. */
#pragma once

#include "broker/call.h"

/* {id}, or else all */
call_handler_fn jobs_list;

call_handler_fn jobs_get;

/* {id, attempt}: answers once the job has ended, or has begun an attempt later than that one. */
call_handler_fn jobs_wait;

/* {id, mode} */
call_handler_fn jobs_cancel;
call_handler_fn jobs_resume;

/* The job that a call's `id` names. An array will not do. */
struct job *jobs_named(struct broker *broker, struct slice params, struct error *error);

/* Says that a change of the job is on disk. */
void jobs_wake(struct broker *broker, int64_t id);

/* Defers the call, and answers it with the job when that next changes. */
enum call_outcome jobs_await_change(struct call *call, const struct job *job);
