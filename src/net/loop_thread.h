/* Runs one of tutti's roles on a loop and thread of its own. */
#pragma once

#include <uv.h>

#include "base/error.h"

struct loop_role {
    const char *name; /* the thread's */
    /* Both run on the new thread. `stop` must close whatever keeps the loop running. */
    void *(*start)(uv_loop_t *loop, const void *options, struct error *error);
    void (*stop)(void *role);
};

/* Returns when `start` has; the options need last no longer. */
struct loop_thread *loop_thread_start(const struct loop_role *role, const void *options,
                                      struct error *error);

/* Returns when the loop has run out. */
void loop_thread_stop(struct loop_thread *thread);
