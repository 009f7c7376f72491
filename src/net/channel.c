#include "net/channel.h"

#include <errno.h>
#include <unistd.h>

#include "net/watch.h"

enum {
    READ_BYTES = 16 << 10,
    TLS_HANDSHAKE = 0x16, /* the type of a client's first record */
    KEPT_BYTES = 1 << 20, /* an empty buffer that is larger is given back */
};

static void shrink(struct buffer *buffer)
{
    if (buffer->size == 0 && buffer->capacity > KEPT_BYTES)
        buffer_free(buffer);
}

static bool send_plain(struct channel *channel)
{
    ssize_t sent = send(watch_fd(channel->watch), channel->output.data + channel->sent,
                        channel_backlog(channel), MSG_NOSIGNAL);
    if (sent >= 0)
        channel->sent += (size_t)sent;
    else if (errno != EAGAIN && errno != EINTR)
        channel->sent = channel->output.size; /* the reading side will find the socket broken */
    return channel_backlog(channel);
}

static bool send_secure(struct channel *channel)
{
    enum tls_status status = TLS_DONE;
    while (status == TLS_DONE && channel_backlog(channel)) {
        struct slice piece = slice_skip(buffer_slice(&channel->output), channel->sent);
        piece.size = piece.size < TLS_RECORD_BYTES ? piece.size : TLS_RECORD_BYTES;
        status = tls_write(channel->tls, piece);
        channel->sent += status == TLS_DONE ? piece.size : 0;
    }
    if (status == TLS_BROKEN) { /* the peer may send no more, so the reading side is woken */
        channel->sent = channel->output.size;
        shutdown(watch_fd(channel->watch), SHUT_RDWR);
    }
    return status == TLS_WANTS_ROOM;
}

void channel_flush(struct channel *channel)
{
    if (!channel_is_open(channel))
        return;
    struct buffer *output = &channel->output;
    bool wants_room =
        channel_backlog(channel) && (channel->tls ? send_secure : send_plain)(channel);
    if (channel->sent >= channel_backlog(channel)) {
        buffer_consume(output, channel->sent);
        channel->sent = 0;
        shrink(output);
    }
    watch_set(channel->watch,
              UV_READABLE | (wants_room || channel->handshake_wants_room ? UV_WRITABLE : 0));
}

/* Both are false once nothing more can come. */
static bool read_plain(struct channel *channel)
{
    struct buffer *input = &channel->input;
    char *end = buffer_reserve(input, READ_BYTES);
    ssize_t got = read(watch_fd(channel->watch), end, input->capacity - input->size);
    input->size += got > 0 ? (size_t)got : 0;
    return got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR));
}

static bool read_secure(struct channel *channel)
{
    char room[READ_BYTES]; /* so that each of thousands of connections keeps only what it needs */
    enum tls_status status = TLS_DONE;
    for (size_t got; status == TLS_DONE; buffer_append(&channel->input, room, got))
        status = tls_read(channel->tls, room, sizeof(room), &got);
    channel->handshake_wants_room = status == TLS_WANTS_ROOM;
    channel_flush(channel); /* output may have waited for the handshake */
    return status != TLS_ENDED && status != TLS_BROKEN;
}

/* False if the peer wants TLS and cannot have it. */
static bool offer_tls(struct channel *channel)
{
    int fd = watch_fd(channel->watch);
    char first;
    if (channel->has_heard || !channel->handlers->secure || recv(fd, &first, 1, MSG_PEEK) != 1)
        return true;
    channel->has_heard = true;
    return first != TLS_HANDSHAKE || (channel->tls = channel->handlers->secure(channel, fd));
}

static void receive(struct channel *channel)
{
    size_t before = channel->input.size;
    bool is_alive = offer_tls(channel) && (channel->tls ? read_secure : read_plain)(channel);
    if (channel->input.size > before) {
        channel->has_heard = true;
        channel->handlers->received(channel);
        shrink(&channel->input);
    }
    if (!is_alive && channel_is_open(channel))
        channel->handlers->broken(channel);
}

static void on_ready(void *context, int events)
{
    struct channel *channel = context;
    bool had_backlog = channel_backlog(channel);
    if (events & UV_WRITABLE)
        channel_flush(channel);
    if ((events & UV_READABLE || channel->handshake_wants_room))
        receive(channel);
    if (had_backlog && channel_is_open(channel) && !channel_backlog(channel) &&
        channel->handlers->drained)
        channel->handlers->drained(channel);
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

struct connection channel_release(struct channel *channel)
{
    struct connection connection = {watch_release(channel->watch), channel->tls,
                                    buffer_slice(&channel->input)};
    channel->watch = NULL;
    channel->tls = NULL;
    uv_close((uv_handle_t *)&channel->timer, on_closed);
    return connection;
}

void channel_close(struct channel *channel)
{
    if (!channel_is_open(channel))
        return;
    struct connection connection = channel_release(channel);
    tls_destroy(connection.tls);
    close(connection.fd);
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
