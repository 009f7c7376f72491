/* Keeps the configuration's ELIMs running, and reports their values. Every call is made on the
 * loop's thread, which must last as long as they are wanted: the kernel kills them when it ends. */
#pragma once

#include <uv.h>

#include "config/config.h"
#include "sense/merge.h"

/* NULL if there is no ELIM. The merge is flushed only from the loop, never from here. */
struct elims *elims_start(uv_loop_t *loop, const struct config *config, struct merge *merge);

/* Uses the configuration and the merge no more. The loop runs until the processes have ended. */
void elims_stop(struct elims *elims);
