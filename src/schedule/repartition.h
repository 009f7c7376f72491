/* Has idle MIG cards divided anew for the requests that find no instance, on hosts that allow it.
 *
 * A card that is chosen gets a plan, and takes no work until its host reports the new instances.
 * Those are then given out like any others. Nothing is evicted to make a card idle, and a plan is
 * not stored. */
#pragma once

#include "schedule/scheduler.h"

/* The last step of giving out room. */
void repartition_plan(struct scheduler *scheduler);

/* For an EFFECT_REPARTITION: {uuid, profiles}. False if the card no longer has a plan. */
bool repartition_encode(const struct scheduler *scheduler, const struct effect *effect,
                        struct buffer *out);
