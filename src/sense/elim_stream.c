#include "sense/elim_stream.h"

#include <errno.h>
#include <unistd.h>

#include "base/memory.h"

enum {
    READ_SIZE = 4096, /* a terminal gives no more at once */
    WINDOW_MS = 100,
    READS_PER_WINDOW = 16,
    READS_PER_DRAIN = 64, /* more than a pipe or terminal holds */
};

struct elim_stream {
    int fd;
    uv_poll_t poll;
    uv_timer_t pause;
    int open_handles;
    uint64_t window_start_ms;
    int window_reads;
    void (*take)(void *context, struct slice bytes);
    void *context;
};

/* At the end of the stream the descriptor stays open, or a terminal would hang up on its session.
 */
static bool read_once(struct elim_stream *stream)
{
    char bytes[READ_SIZE];
    ssize_t size = read(stream->fd, bytes, sizeof(bytes));
    if (size > 0)
        stream->take(stream->context, (struct slice){bytes, (size_t)size});
    else if (size == 0 || (errno != EAGAIN && errno != EINTR))
        uv_poll_stop(&stream->poll);
    return size > 0;
}

static void on_readable(uv_poll_t *poll, int status, int events);

static void on_pause_over(uv_timer_t *timer)
{
    struct elim_stream *stream = timer->data;
    uv_poll_start(&stream->poll, UV_READABLE, on_readable);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct elim_stream *stream = poll->data;
    uint64_t now_ms = uv_now(poll->loop);
    if (now_ms - stream->window_start_ms >= WINDOW_MS) {
        stream->window_start_ms = now_ms;
        stream->window_reads = 0;
    }
    if (read_once(stream) && ++stream->window_reads >= READS_PER_WINDOW) {
        uv_poll_stop(poll);
        uv_timer_start(&stream->pause, on_pause_over, stream->window_start_ms + WINDOW_MS - now_ms,
                       0);
    }
}

struct elim_stream *elim_stream_open(uv_loop_t *loop, int fd,
                                     void (*take)(void *context, struct slice bytes), void *context)
{
    struct elim_stream *stream = MEMORY_NEW(struct elim_stream);
    *stream = (struct elim_stream){.fd = fd, .open_handles = 2, .take = take, .context = context};
    if (uv_poll_init(loop, &stream->poll, fd) != 0) /* which also makes it non-blocking */
        abort(); /* a fresh pipe or terminal can always be polled */
    uv_timer_init(loop, &stream->pause);
    stream->poll.data = stream->pause.data = stream;
    uv_poll_start(&stream->poll, UV_READABLE, on_readable);
    return stream;
}

void elim_stream_drain(struct elim_stream *stream)
{
    for (int reads = 0; reads < READS_PER_DRAIN && read_once(stream); reads++)
        continue;
}

static void on_closed(uv_handle_t *handle)
{
    struct elim_stream *stream = handle->data;
    if (--stream->open_handles == 0)
        free(stream);
}

void elim_stream_close(struct elim_stream *stream)
{
    uv_close((uv_handle_t *)&stream->poll, on_closed);
    uv_close((uv_handle_t *)&stream->pause, on_closed);
    close(stream->fd);
}
