#include "client/client.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define NOT_A_BROKER "what answered is not a tutti broker; check the address"

enum {
    READ_BYTES = 64 << 10,
    QUIET_MS = 3000,
    PING_PATIENCE_MS = 10000,
};

void client_close(struct client *client)
{
    tls_destroy(client->tls);
    if (client->connected)
        close(client->fd);
    buffer_free(&client->input);
    buffer_free(&client->output);
    *client = (struct client){client->target, client->interrupt_fd};
}

uint32_t client_start(struct client *client, const char *method, struct slice params)
{
    client->last_stream += client->last_stream ? 2 : 1;
    frame_write_call(&client->output, client->last_stream, method, params);
    return client->last_stream;
}

/* How much of it went; all of it if the connection has failed. */
static size_t send_some(struct client *client, struct slice bytes)
{
    if (!client->tls) {
        ssize_t sent = send(client->fd, bytes.data, bytes.size, MSG_NOSIGNAL);
        return sent >= 0 ? (size_t)sent : errno == EAGAIN || errno == EINTR ? 0 : bytes.size;
    }
    struct slice piece = {bytes.data, bytes.size < READ_BYTES ? bytes.size : READ_BYTES};
    enum tls_status status = tls_write(client->tls, piece);
    client->awaits_handshake = status == TLS_WANTS_INPUT || status == TLS_YIELDS;
    return status == TLS_DONE ? piece.size : status == TLS_BROKEN ? bytes.size : 0;
}

/* A failure to send shows as the end of the input, after whatever the broker said about it. */
void client_flush(struct client *client)
{
    struct buffer *output = &client->output;
    for (size_t sent = 1; sent && client->sent < output->size; client->sent += sent)
        sent = send_some(client, slice_skip(buffer_slice(output), client->sent));
    if (client->sent == output->size)
        client->sent = output->size = 0;
}

/* False once nothing more can come. */
static bool receive(struct client *client)
{
    struct buffer *input = &client->input;
    size_t before = input->size;
    if (!client->tls) {
        char *end = buffer_reserve(input, READ_BYTES);
        ssize_t got = read(client->fd, end, input->capacity - input->size);
        input->size += got > 0 ? (size_t)got : 0;
        return got > 0 || (got < 0 && errno == EAGAIN);
    }
    enum tls_status status = TLS_DONE;
    for (size_t got; status == TLS_DONE; input->size += got)
        status = tls_read(client->tls, buffer_reserve(input, READ_BYTES), READ_BYTES, &got);
    return input->size > before || (status != TLS_ENDED && status != TLS_BROKEN);
}

static bool fail_as_lost(const struct client *client, struct error *error)
{
    if (!client->tls || tls_fault(client->tls) == TLS_FAULT_CONNECTION)
        return error_set(error, ERROR_UNAVAILABLE, "the connection to the broker was lost");
    if (tls_fault(client->tls) == TLS_FAULT_NO_TLS)
        return error_set(error, ERROR_FAILED, NOT_A_BROKER);
    error->code = ERROR_FAILED;
    tls_describe_fault(client->tls, error->message, sizeof(error->message));
    return false;
}

bool client_receive(struct client *client, struct error *error)
{
    buffer_consume(&client->input, client->taken);
    client->taken = 0;
    return receive(client) || fail_as_lost(client, error);
}

enum frame_status client_take_frame(struct client *client, struct frame *frame)
{
    struct slice rest = slice_skip(buffer_slice(&client->input), client->taken);
    enum frame_status status = frame_read(&rest, FRAME_MAX_PAYLOAD_BYTES, frame);
    client->taken = client->input.size - rest.size;
    return status;
}

/* The kernel of a broker that is frozen still answers, so only a call can tell. */
static int patience_ms(const struct client *client)
{
    return !client->has_rivals ? -1 : client->ping_stream ? PING_PATIENCE_MS : QUIET_MS;
}

/* Sends and receives until there is more input, or an interruption. */
static bool exchange(struct client *client, int timeout_ms, bool *interrupted, struct error *error)
{
    for (size_t before = client->input.size - client->taken;
         client->input.size - client->taken == before;) {
        client_flush(client);
        if (client->tls && tls_fault(client->tls) != TLS_FAULT_CONNECTION)
            return fail_as_lost(client, error);
        bool wants_room = client->output.size && !client->awaits_handshake;
        struct pollfd polled[] = {{client->fd, wants_room ? POLLIN | POLLOUT : POLLIN},
                                  {client->interrupt_fd, POLLIN}};
        bool is_waiting = timeout_ms < 0;
        if (poll(polled, is_waiting ? 2 : 1, is_waiting ? patience_ms(client) : timeout_ms) == 0) {
            if (!is_waiting || client->ping_stream)
                return error_set(error, ERROR_UNAVAILABLE, "the broker does not answer");
            client->ping_stream = client_start(client, "ping", (struct slice){0});
        }
        if ((*interrupted = polled[1].revents != 0))
            return true;
        if (polled[0].revents & ~POLLOUT && !client_receive(client, error))
            return false;
    }
    return true;
}

static bool next_frame(struct client *client, int timeout_ms, struct frame *frame,
                       struct error *error)
{
    for (bool interrupted = false; !interrupted;) {
        enum frame_status status = client_take_frame(client, frame);
        if (status == FRAME_BAD)
            return error_set(error, ERROR_FAILED, NOT_A_BROKER);
        if (status == FRAME_COMPLETE && frame->stream == 0 && frame->type == FRAME_FAIL) {
            client->refused = true;
            return frame_read_fail(frame->payload, error);
        }
        if (status != FRAME_COMPLETE) {
            if (!exchange(client, timeout_ms, &interrupted, error))
                return false;
        } else if (client->ping_stream && frame->stream == client->ping_stream) {
            client->ping_stream = 0;
        } else {
            return true;
        }
    }
    *frame = (struct frame){0};
    return true;
}

bool client_greet(struct client *client, int fd, struct tls *tls, const struct frame_hello *hello,
                  int timeout_ms, struct slice *answer, struct error *error)
{
    client_close(client);
    client->fd = fd;
    client->tls = tls;
    client->connected = true;
    fcntl(fd, F_SETFL, O_NONBLOCK);
    frame_write_hello(&client->output, hello);
    struct frame frame;
    if (!next_frame(client, timeout_ms, &frame, error) || !frame_check_hello(&frame, error))
        return false;
    *answer = frame.payload;
    return true;
}

bool client_next(struct client *client, struct frame *frame, struct error *error)
{
    if (!next_frame(client, -1, frame, error)) {
        client->refused = false; /* it may have acted on the call before it sent us away */
        return false;
    }
    if (frame->type == FRAME_ITEM)
        frame_write_credit(&client->output, frame->stream, frame->payload.size);
    return true;
}

bool client_call(struct client *client, const char *method, struct slice params,
                 struct buffer *items, struct buffer *result, struct error *error)
{
    uint32_t stream = client_start(client, method, params);
    int interrupt_fd = client->interrupt_fd;
    client->interrupt_fd = -1;
    client->refused = false;
    struct frame frame;
    bool ok;
    while ((ok = client_next(client, &frame, error))) {
        struct buffer *out = frame.type == FRAME_ITEM ? items : result;
        if (frame.stream != stream)
            continue;
        if ((client->refused = frame.type == FRAME_FAIL))
            ok = frame_read_fail(frame.payload, error);
        else if (out)
            buffer_append_slice(out, frame.payload);
        if (frame.type != FRAME_ITEM)
            break;
    }
    client->interrupt_fd = interrupt_fd;
    return ok;
}
