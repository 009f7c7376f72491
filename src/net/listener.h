/* Accepts connections on a loop, and rests for a moment when descriptors run out. */
#pragma once

#include <uv.h>

/* Takes over a listening, non-blocking socket. `accepted` takes over each connection. */
struct listener *listener_start(uv_loop_t *loop, int fd, void (*accepted)(void *context, int fd),
                                void *context);
void listener_stop(struct listener *listener);
