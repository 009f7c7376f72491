/* Tells a job that was lost from one that failed, for those who count hours. */
#pragma once

#include <string.h>

#include "schedule/job.h"

/* It ended with its host or GPU, since it was not to be requeued. Only the scheduler's own reason
 * tells that from an eviction or an idle limit, which leave no exit code either. */
static inline bool loss_ended(const struct job *job)
{
    return job->state == JOB_FAILED && job->exit_code == JOB_NO_EXIT_CODE && job->reason &&
           strstr(job->reason, "was lost when ");
}
