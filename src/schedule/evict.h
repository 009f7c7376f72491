/* Making room by eviction. Private to the scheduler. */
#pragma once

#include "schedule/ask.h"
#include "schedule/purge.h"

/* A quick test: false if the ask could evict nobody. */
bool evict_is_conceivable(const struct ask *ask);

/* Holds room for the ask that will be free once some work has stopped: work that is stopping
 * already, and work that can move, or else the cheapest victims that the rules allow. Does nothing
 * unless all of it then fits.
 */
bool evict_for(struct ask *ask);

/* The rules' verdict, but for a victim whose grace would outlast the ask's wait limit. */
struct verdict evict_judge(const struct ask *ask, const struct claim *claim,
                           const struct victim *victim, unsigned lacks, unsigned relieves);

/* Evicts what is over a cap, or in capacity that another keeps; see schedule/excess.c. */
void evict_excess(struct scheduler *scheduler, struct board *board);
