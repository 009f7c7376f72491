#include "client/approach.h"

#include "base/memory.h"
#include "net/dialer.h"
#include "net/ticker.h"

struct approach {
    uv_loop_t *loop;
    struct locator locator;
    struct ticker *ticker;
    struct dialer *dialer;
    approach_done_fn *done;
    void *context;
};

void approach_cancel(struct approach *approach)
{
    if (!approach)
        return;
    dialer_cancel(approach->dialer);
    ticker_destroy(approach->ticker);
    free(approach);
}

static void finish(struct approach *approach, struct connection connection,
                   const struct error *error)
{
    approach_done_fn *done = approach->done;
    void *context = approach->context;
    approach_cancel(approach);
    done(context, connection, error);
}

static void on_dialled(void *context, int fd, const struct error *error)
{
    struct approach *approach = context;
    struct error cause;
    approach->dialer = NULL;
    struct tls *tls = error ? NULL : locator_secure(&approach->locator, fd, &cause);
    finish(approach, (struct connection){fd, tls}, error || tls ? error : &cause);
}

static void on_tick(void *context)
{
    struct approach *approach = context;
    int fd;
    if (approach->dialer) {
        finish(approach, (struct connection){-1},
               &(struct error){ERROR_UNAVAILABLE, "the dispatcher's host does not answer"});
    } else if ((fd = locator_connect_locally(&approach->locator)) >= 0) {
        finish(approach, (struct connection){fd}, NULL);
    } else {
        approach->dialer =
            dialer_start(approach->loop, &approach->locator.address, on_dialled, approach);
        ticker_once(approach->ticker, LOCATOR_PATIENCE_MS);
    }
}

struct approach *approach_start(uv_loop_t *loop, const struct locator *locator,
                                approach_done_fn *done, void *context)
{
    struct approach *approach = MEMORY_NEW(struct approach);
    *approach = (struct approach){loop, *locator, ticker_create(loop, on_tick, approach),
                                  NULL, done,     context};
    ticker_once(approach->ticker, 0);
    return approach;
}
