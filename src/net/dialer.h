/* Makes one TCP connection without blocking its loop, trying each address of a name in turn. */
#pragma once

#include <uv.h>

#include "base/error.h"
#include "wire/url.h"

/* Takes over the descriptor, or gets -1 and an error. The dialer is gone by then. */
typedef void dialer_done_fn(void *context, int fd, const struct error *error);

/* `done` is called later, from the loop. */
struct dialer *dialer_start(uv_loop_t *loop, const struct url *address, dialer_done_fn *done,
                            void *context);

/* Takes NULL. `done` is not called. */
void dialer_cancel(struct dialer *dialer);
