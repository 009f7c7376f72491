/* Carries the tokens in the gateway's books to the broker's ledger, as lines of ledger/tokens.h.
 *
 * A line is sent until the broker says that it is on disk. A repeat adds nothing there. What stays
 * owed for a whole period, or when the gateway stops, is left in a file in the state folder, and
 * the next run sends it. So a crash loses only the last period. It belongs to the control loop. */
#pragma once

#include "gateway/books.h"
#include "net/rpc.h"

/* `rpc_of` gives the connection to the broker, or NULL while it is away. */
struct courier *courier_start(uv_loop_t *loop, struct books *books, const char *state_dir,
                              struct rpc *(*rpc_of)(void *context), void *context);

/* Sends what is owed without waiting for the next period. */
void courier_send(struct courier *courier);

/* For a gateway that is about to stop, and may never run again. Call it until it is true: the
 * broker has everything, is away, or has been given a second. */
bool courier_settle(struct courier *courier);

/* Preconditions: nothing more is added to the books, and the connection is closed. */
void courier_stop(struct courier *courier);
