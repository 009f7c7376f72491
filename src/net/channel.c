#include "net/channel.h"

#include <errno.h>
#include <unistd.h>

#include "net/watch.h"

enum {
    READ_BYTES = 16 << 10,
    KEPT_BYTES = 1 << 20, /* an empty buffer that is larger is given back */
};

static void shrink(struct buffer *buffer)
{
    if (buffer->size == 0 && buffer->capacity > KEPT_BYTES)
        buffer_free(buffer);
}

void channel_flush(struct channel *channel)
{
    if (!channel_is_open(channel))
        return;
    struct buffer *output = &channel->output;
    if (channel_backlog(channel)) {
        ssize_t sent = send(watch_fd(channel->watch), output->data + channel->sent,
                            channel_backlog(channel), MSG_NOSIGNAL);
        if (sent >= 0)
            channel->sent += (size_t)sent;
        else if (errno != EAGAIN && errno != EINTR)
            channel->sent = output->size; /* the reading side will find the socket broken */
    }
    if (channel->sent >= channel_backlog(channel)) {
        buffer_consume(output, channel->sent);
        channel->sent = 0;
        shrink(output);
    }
    watch_set(channel->watch, UV_READABLE | (output->size ? UV_WRITABLE : 0));
}

static void receive(struct channel *channel)
{
    struct buffer *input = &channel->input;
    char *end = buffer_reserve(input, READ_BYTES);
    ssize_t got = read(watch_fd(channel->watch), end, input->capacity - input->size);
    if (got > 0) {
        input->size += (size_t)got;
        channel->handlers->received(channel);
        shrink(input);
    } else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
        channel->handlers->broken(channel);
    }
}

static void on_ready(void *context, int events)
{
    struct channel *channel = context;
    if (events & UV_WRITABLE) {
        channel_flush(channel);
        if (!channel_backlog(channel) && channel->handlers->drained)
            channel->handlers->drained(channel);
    }
    if (events & UV_READABLE && channel_is_open(channel))
        receive(channel);
}

void channel_open(struct channel *channel, uv_loop_t *loop, int fd,
                  const struct channel_handlers *handlers)
{
    *channel = (struct channel){.handlers = handlers};
    channel->watch = watch_create(loop, fd, on_ready, channel);
    watch_set(channel->watch, UV_READABLE);
    uv_timer_init(loop, &channel->timer);
    channel->timer.data = channel;
}

static void on_closed(uv_handle_t *timer)
{
    struct channel *channel = timer->data;
    buffer_free(&channel->input);
    buffer_free(&channel->output);
    channel->handlers->released(channel);
}

int channel_release(struct channel *channel)
{
    int fd = watch_release(channel->watch);
    channel->watch = NULL;
    uv_close((uv_handle_t *)&channel->timer, on_closed);
    return fd;
}

void channel_close(struct channel *channel)
{
    if (channel_is_open(channel))
        close(channel_release(channel));
}

static void on_timeout(uv_timer_t *timer)
{
    struct channel *channel = timer->data;
    channel->handlers->broken(channel);
}

void channel_set_timeout(struct channel *channel, int64_t timeout_ms)
{
    if (timeout_ms && channel_is_open(channel))
        uv_timer_start(&channel->timer, on_timeout, (uint64_t)timeout_ms, 0);
    else
        uv_timer_stop(&channel->timer);
}
