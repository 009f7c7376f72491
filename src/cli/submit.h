/* Submitting jobs, for the commands that make requests of their own. */
#pragma once

#include "cli/follow.h"
#include "cli/requests.h"

/* Opens the follower's session, and leaves the broker's answer in follower->job. With `stays`,
 * signals go to the follower from before the job exists. */
bool submit_file(struct invocation *invocation, struct request_file *file,
                 struct follower *follower, bool stays, struct error *error);
