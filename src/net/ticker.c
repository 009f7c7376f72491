#include "net/ticker.h"

#include "base/memory.h"

struct ticker {
    uv_timer_t timer;
    void (*fire)(void *context);
    void *context;
};

struct ticker *ticker_create(uv_loop_t *loop, void (*fire)(void *context), void *context)
{
    struct ticker *ticker = MEMORY_NEW(struct ticker);
    *ticker = (struct ticker){.fire = fire, .context = context};
    uv_timer_init(loop, &ticker->timer);
    ticker->timer.data = ticker;
    return ticker;
}

static void release(uv_handle_t *timer)
{
    free(timer->data);
}

void ticker_destroy(struct ticker *ticker)
{
    if (ticker)
        uv_close((uv_handle_t *)&ticker->timer, release);
}

static void on_timer(uv_timer_t *timer)
{
    struct ticker *ticker = timer->data;
    ticker->fire(ticker->context);
}

void ticker_once(struct ticker *ticker, int64_t delay_ms)
{
    uv_timer_start(&ticker->timer, on_timer, delay_ms > 0 ? (uint64_t)delay_ms : 0, 0);
}

void ticker_every(struct ticker *ticker, int64_t period_ms)
{
    uv_timer_start(&ticker->timer, on_timer, (uint64_t)period_ms, (uint64_t)period_ms);
}

void ticker_stop(struct ticker *ticker)
{
    uv_timer_stop(&ticker->timer);
}
