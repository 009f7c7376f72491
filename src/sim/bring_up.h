/* Registers a file's hosts with a scheduler, as their agents would. The scheduler's ontology is the
 * configuration's, or a clone of it. */
#pragma once

#include "config/config.h"
#include "schedule/scheduler.h"

void bring_up_all(struct scheduler *scheduler, const struct config *config, int64_t now_ms);

/* One host again, as its values now stand. */
void bring_up_host(struct scheduler *scheduler, const struct config *config,
                   struct machine *machine, int64_t now_ms);
