/* Carries out the broker's order to divide a MIG card anew; see schedule/repartition.h. */
#pragma once

#include "agent/offload.h"
#include "exec/supervisor.h"

/* The order is {uuid, profiles}. The broker learns the outcome from the card's values, and asks
 * again if it must, so one that comes while the slot is busy is dropped. */
void repartition_start(struct offload_slot *slot, const struct supervisor *supervisor,
                       struct slice order);
