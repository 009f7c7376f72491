/* Passes a member's output from its agent to a caller. The agent gets credit only as the caller
 * consumes, so a slow reader holds back the file's reading, and fills nobody's memory. */
#pragma once

#include "broker/call.h"

/* {id, attempt, rank, offset, follow}, with items as in agent/tail.h. Only the latest attempt has
 * output to give. */
call_handler_fn relay_output;
