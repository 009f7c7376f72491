/* Passes a call about a member on to its agent, or to the peer that has its job. */
#pragma once

#include "broker/call.h"

/* Answers with a member's output, by {rank, attempt, offset, follow}. The caller may see it. */
enum call_outcome relay_output_of(struct call *call, const struct job *job, struct slice params,
                                  struct error *error);
