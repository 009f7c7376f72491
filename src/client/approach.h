/* Connects to a dispatcher without blocking a loop. */
#pragma once

#include "client/locator.h"
#include "net/channel.h"

/* Takes over the connection, or gets an error. The approach is gone by then. */
typedef void approach_done_fn(void *context, struct connection connection,
                              const struct error *error);

/* `done` is called later, from the loop. */
struct approach *approach_start(uv_loop_t *loop, const struct locator *locator,
                                approach_done_fn *done, void *context);

/* Takes NULL. `done` is not called. */
void approach_cancel(struct approach *approach);
