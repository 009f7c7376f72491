/* Tries a request as it would be with one thing changed. Private to the scheduler. */
#pragma once

#include "schedule/steps.h"

/* The search that a job would make for itself, in any group, but for reservations. */
struct search remedy_search(struct scheduler *scheduler, const struct shape *shape,
                            enum horizon horizon, const struct traits *traits);

/* Those of the job, if it asked for that shape. */
struct traits remedy_traits(const struct scheduler *scheduler, const struct job *job,
                            const struct shape *shape);

/* Chooses room for a variant of the job's request, in the first group that has any. */
bool remedy_choose(struct scheduler *scheduler, const struct job *job,
                   const struct request *variant, enum horizon horizon, struct choice *choice);

/* Appends one change that would give the job room, such as "with --gpus 4". It never proposes to
 * ask for less security. False if it finds none. */
bool remedy_find(struct scheduler *scheduler, const struct job *job, enum horizon horizon,
                 struct buffer *out);
