/* Carries out the scheduler's effects. */
#pragma once

#include "broker/state.h"

/* Follows every event given to the scheduler. It runs a cycle, writes all that changed as one
 * change, and once that is on disk gives the agents their orders. */
void step_run(struct broker *broker, int64_t now_ms);
