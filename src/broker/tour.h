/* Makes one call of several peers in turn. Those that are out of reach are passed over. */
#pragma once

#include "broker/state.h"

struct tour_handlers {
    /* Returns whether that answer is the last that is wanted. `error` is NULL on success. */
    bool (*heard)(void *context, const char *peer, struct slice result, const struct error *error);
    /* The tour is gone by then. */
    void (*over)(void *context);
};

/* `peers` are names with commas between, and `method` must last. NULL, with no handler called, if
 * none is in reach. */
struct tour *tour_start(struct broker *broker, struct slice peers, const char *method,
                        struct slice params, const struct tour_handlers *handlers, void *context);

/* Takes NULL. No handler is called. */
void tour_cancel(struct tour *tour);
