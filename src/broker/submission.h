/* Takes in new work, whole or not at all. */
#pragma once

#include "broker/call.h"

/* {request, env, key} is answered with the job or the array that it makes.
 *
 * {requests: [{request, env}], env, key} is for requests whose `after` may name one another; the
 * `env` of each goes over the common one. The answer is {submitted: [{id, name, state,
 * ended_at}], borrowing}, in order of id. The first that was refused has its `reason` too.
 *
 * A key that was seen before gives what it made then. */
call_handler_fn submission_take;

/* Makes the job the caller's, and checks that they may use its consumer. One who has only one need
 * not name it. */
bool submission_attribute(const struct broker *broker, const struct principal *caller,
                          struct job *job, struct error *error);

/* Checks an environment that a caller has sent, and appends it as it is stored. */
bool submission_seal(const struct broker *broker, struct slice environment, struct buffer *sealed,
                     struct error *error);
