/* A timer that can be freed at any time, from its own callback too. */
#pragma once

#include <uv.h>

struct ticker *ticker_create(uv_loop_t *loop, void (*fire)(void *context), void *context);
void ticker_destroy(struct ticker *ticker);

/* Each replaces what was set before. */
void ticker_once(struct ticker *ticker, int64_t delay_ms);
void ticker_every(struct ticker *ticker, int64_t period_ms);
void ticker_stop(struct ticker *ticker);
