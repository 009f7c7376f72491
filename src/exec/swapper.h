/* A shim's part in swapping; see schedule/swap.h for turns. A child does the work, and lives for as
 * long as the member is away:
 *
 *     in -> going -> out -> coming -> in
 *
 * The last turn that was completed is kept in a file for the agent. */
#pragma once

#include <poll.h>

#include "exec/cell.h"

enum swapper_phase {
    SWAPPER_IN,
    SWAPPER_GOING,
    SWAPPER_OUT,
    SWAPPER_COMING,
};

/* Zeroed but for the cell, it is in. */
struct swapper {
    const struct cell *cell;
    enum swapper_phase phase;
    int64_t wanted_turn;
    int64_t done_turn;
    int64_t deadline_ms; /* while it is going or coming, on the steady clock */
    pid_t child;         /* or 0 */
    int socket;          /* to that */
};

struct pollfd swapper_polled(const struct swapper *swapper);

/* Hears the child, and takes the next step. After a failure, which is a phrase that follows "it",
 * the member can run only if it is in. */
bool swapper_serve(struct swapper *swapper, struct error *error);

void swapper_note_reaped(struct swapper *swapper, pid_t pid);

/* Kills the child. Safe to repeat. */
void swapper_close(struct swapper *swapper);
