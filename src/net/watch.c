#include "net/watch.h"

#include <assert.h>
#include <unistd.h>

#include "base/memory.h"

struct watch {
    uv_poll_t poll;
    int fd;
    int events;
    void (*ready)(void *context, int events);
    void *context;
};

struct watch *watch_create(uv_loop_t *loop, int fd, void (*ready)(void *context, int events),
                           void *context)
{
    struct watch *watch = MEMORY_NEW(struct watch);
    *watch = (struct watch){.fd = fd, .ready = ready, .context = context};
    int status = uv_poll_init(loop, &watch->poll, fd);
    assert(status == 0);
    watch->poll.data = watch;
    return watch;
}

static void release(uv_handle_t *poll)
{
    free(poll->data);
}

int watch_release(struct watch *watch)
{
    uv_close((uv_handle_t *)&watch->poll, release);
    return watch->fd;
}

void watch_destroy(struct watch *watch)
{
    if (watch)
        close(watch_release(watch));
}

static void on_poll(uv_poll_t *poll, int status, int events)
{
    struct watch *watch = poll->data;
    if (status < 0)
        watch->events = 0;
    watch->ready(watch->context, status < 0 ? UV_READABLE | UV_WRITABLE : events);
}

void watch_set(struct watch *watch, int events)
{
    if (events != watch->events)
        uv_poll_start(&watch->poll, events, on_poll);
    watch->events = events;
}

int watch_fd(const struct watch *watch)
{
    return watch->fd;
}
