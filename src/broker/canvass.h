/* Takes the gateways that are connected through one change of configuration; broker/apply.h draws
 * the exchange. One that leaves is no longer waited for, and catches up when it is back. */
#pragma once

#include "broker/proposal.h"

/* Asks each to prepare. `heard` is called from the loop: once when all are ready or one has
 * refused, and once more after canvass_commit(). It may destroy the canvass. */
struct canvass *canvass_start(struct broker *broker, const struct proposal *proposal,
                              void (*heard)(void *context, const struct error *refusal),
                              void *context, struct error *error);

void canvass_commit(struct canvass *canvass);

/* Puts the names of those that were asked and are not known to have switched. */
void canvass_put_lagging(const struct canvass *canvass, struct msgpack_open names);

/* Those that have not been told to commit drop the change. Takes NULL. */
void canvass_destroy(struct canvass *canvass);
