/* Reading a job as the broker describes it (schedule/job.h). */
#pragma once

#include "base/buffer.h"

bool job_view_is(struct slice job, const char *state);
bool job_view_is_array(struct slice job);
bool job_view_has_ended(struct slice job);

/* Appends one sentence on where the job stands, and why: "job 7 is waiting: needs ...". */
void job_view_explain(struct slice job, struct buffer *out);

/* The same sentence, on standard error. */
void job_view_notice(struct slice job);
