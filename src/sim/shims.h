/* Stands in for the agents and their shims: it takes the scheduler's orders, and reports each
 * member's end when the scenario says that it comes. */
#pragma once

#include "base/heap.h"
#include "config/scenario.h"
#include "schedule/scheduler.h"

/* Zeroed, it runs nothing. */
struct shims {
    struct heap ends; /* a member may have several, of which the first counts */
    int64_t planned;
};

void shims_free(struct shims *shims);

/* For EFFECT_LAUNCH, EFFECT_STOP and EFFECT_SWAP. */
void shims_obey(struct shims *shims, const struct scheduler *scheduler, const struct effect *order,
                const struct scenario_job *script, int64_t now_ms);

/* When a member next ends, or INT64_MAX. */
int64_t shims_next_ms(struct shims *shims, const struct scheduler *scheduler);

/* Reports all that have ended by now, and returns whether any has. */
bool shims_report(struct shims *shims, struct scheduler *scheduler, int64_t now_ms);
