/* Jobs that another policy would leave with no consumer, or with no group to wait for. */
#pragma once

#include "schedule/scheduler.h"

/* Fails, naming the jobs, if it drops or gives children to a consumer with jobs that have not
 * ended, or drops a group that a waiting job names. Jobs that are orphans already do not count. */
bool orphans_check(const struct scheduler *scheduler, const struct governance *next,
                   struct error *error);

/* Appends a sentence on the running jobs that name a dropped group, if there are any. */
void orphans_warn(const struct scheduler *scheduler, const struct governance *next,
                  struct buffer *out);
