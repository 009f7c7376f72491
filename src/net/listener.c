#include "net/listener.h"

#include <errno.h>

#include "base/memory.h"
#include "net/ticker.h"
#include "net/watch.h"

enum {
    REST_MS = 100,
    ACCEPTS_PER_TURN = 64,
};

struct listener {
    struct watch *watch;
    struct ticker *rest;
    void (*accepted)(void *context, int fd);
    void *context;
};

static void resume(void *context)
{
    struct listener *listener = context;
    watch_set(listener->watch, UV_READABLE);
}

static void on_ready(void *context, int events)
{
    (void)events;
    struct listener *listener = context;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int fd = accept4(watch_fd(listener->watch), NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            listener->accepted(listener->context, fd);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED && errno != EINTR) {
            watch_set(listener->watch, 0);
            ticker_once(listener->rest, REST_MS);
            return;
        }
    }
}

struct listener *listener_start(uv_loop_t *loop, int fd, void (*accepted)(void *context, int fd),
                                void *context)
{
    struct listener *listener = MEMORY_NEW(struct listener);
    listener->watch = watch_create(loop, fd, on_ready, listener);
    listener->rest = ticker_create(loop, resume, listener);
    listener->accepted = accepted;
    listener->context = context;
    resume(listener);
    return listener;
}

void listener_stop(struct listener *listener)
{
    if (!listener)
        return;
    watch_destroy(listener->watch);
    ticker_destroy(listener->rest);
    free(listener);
}
