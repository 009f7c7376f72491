/* Waits for a descriptor to be ready. It can be freed at any time, from its own callback too. */
#pragma once

#include <uv.h>

/* Takes over the descriptor and makes it non-blocking. `events` are UV_READABLE and UV_WRITABLE; a
 * descriptor that has failed is both, and is not reported again until watch_set(). */
struct watch *watch_create(uv_loop_t *loop, int fd, void (*ready)(void *context, int events),
                           void *context);

/* Closes the descriptor. */
void watch_destroy(struct watch *watch);

/* Leaves the descriptor open, and returns it. */
int watch_release(struct watch *watch);

void watch_set(struct watch *watch, int events);
int watch_fd(const struct watch *watch);
