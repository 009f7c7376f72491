/* Chooses hosts for all the members of a demand, or says why there are none. The choice is first
 * fit, in the resReq's order or else in the order in which the hosts became known. */
#pragma once

#include "place/fit.h"

/* Whether the whole demand fits. */
bool place_fits(const struct fleet *fleet, const struct demand *demand, enum fit_horizon horizon);

/* Fills and charges one grant for each member. Precondition: the demand fits now. */
void place_choose(const struct fleet *fleet, const struct demand *demand, struct grant *grants);

/* Appends the need, the hosts that fall short counted by cause, and the nearest miss. */
void place_explain(const struct fleet *fleet, const struct demand *demand, enum fit_horizon horizon,
                   struct buffer *out);
