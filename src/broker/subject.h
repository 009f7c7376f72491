/* What an id names, and how that is shown to a caller.
 *
 *     12      a job
 *     a12     the array whose first job is 12
 *     a12.3   the job of that array whose index is 3
 *     last    the caller's newest job, or its array if it is in one; for a viewer, anyone's */
#pragma once

#include "auth/principal.h"
#include "broker/state.h"

struct subject {
    struct job *job;         /* the first, for an array */
    struct job_array *array; /* NULL unless the whole of it is meant */
};

/* By any name but `last`. */
bool subject_find(const struct broker *broker, struct slice name, struct subject *subject,
                  struct error *error);

bool subject_find_last(const struct broker *broker, const struct principal *caller,
                       struct subject *subject, struct error *error);

/* If the parameter `id` is `last`, points *params at a copy in `room` that has the id instead. */
bool subject_settle_last(const struct broker *broker, const struct principal *caller,
                         struct slice *params, struct buffer *room, struct error *error);

/* The job, or its array if it is in one. */
static inline struct subject subject_around(struct job *job, const struct scheduler *scheduler)
{
    struct job_array *array = job->after.array;
    return (struct subject){array ? scheduler_find(scheduler, array->id) : job, array};
}

/* Its jobs have this many ids, from its first. */
static inline int64_t subject_size(struct subject subject)
{
    return subject.array ? subject.array->size : 1;
}

static inline struct after_target subject_target(struct subject subject)
{
    return (struct after_target){subject.job->id, subject.array != NULL};
}

/* An array has a job's keys, as far as they apply, and `counts`. In full, it has the request, which
 * is private. */
void subject_describe(struct broker *broker, struct subject subject, bool in_full,
                      struct buffer *out);
