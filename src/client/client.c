#include "client/client.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "net/socket.h"

enum {
    READ_BYTES = 64 << 10,
    GREETING_TIMEOUT_MS = 10000,
};

static int connect_remote(const struct client_target *target, struct error *error)
{
    struct url url;
    if (!url_parse(slice_of(target->address), &url, error))
        error_prefix(error, "TUTTI_ADDR");
    else if (url.is_tls)
        error_invalid(error, "TUTTI_ADDR: the broker's API has no TLS; write HOST:PORT");
    else if (!target->token || strlen(target->token) > FRAME_MAX_HELLO_BYTES / 2)
        error_invalid(error, "with TUTTI_ADDR, set TUTTI_TOKEN to the contents of the file `token` "
                             "in the broker's state folder");
    else
        return socket_connect_tcp(&url, error);
    return -1;
}

static int connect_local(const char *state_dir, struct error *error)
{
    int fd = socket_connect_local(state_dir, CLIENT_SOCKET_NAME, error);
    if (fd < 0 && error->code == ERROR_UNAVAILABLE)
        error_set(error, ERROR_UNAVAILABLE, "no broker is running in %s; start one with `tutti up`",
                  state_dir);
    /* A submission carries the user's environment, so it matters who listens. */
    uid_t listener = fd < 0 ? 0 : socket_peer_user(fd);
    if (listener != 0 && listener != geteuid() && geteuid() != 0) {
        error_set(error, ERROR_DENIED,
                  "the broker in %s belongs to user %u; start your own with `tutti up`", state_dir,
                  listener);
        close(fd);
        return -1;
    }
    return fd;
}

bool client_connect(struct client *client, struct error *error)
{
    const struct client_target *target = &client->target;
    client_close(client);
    client->fd =
        target->address ? connect_remote(target, error) : connect_local(target->state_dir, error);
    client->connected = client->fd >= 0;
    if (client->connected)
        frame_write_hello(
            &client->output,
            &(struct frame_hello){"client", .token = target->address ? target->token : NULL});
    return client->connected;
}

void client_close(struct client *client)
{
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

/* A failure to send shows as the end of the input, after whatever the broker said about it. */
void client_flush(struct client *client)
{
    struct buffer *output = &client->output;
    if (output->size == 0)
        return;
    ssize_t sent = send(client->fd, output->data + client->sent, output->size - client->sent,
                        MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    client->sent = sent < 0 ? output->size : client->sent + (size_t)sent;
    if (client->sent == output->size)
        client->sent = output->size = 0;
}

/* Sends and receives until there is more input, or an interruption. */
static bool exchange(struct client *client, bool *interrupted, struct error *error)
{
    buffer_consume(&client->input, client->taken);
    client->taken = 0;
    for (;;) {
        client_flush(client);
        struct pollfd polled[] = {{client->fd, client->output.size ? POLLIN | POLLOUT : POLLIN},
                                  {client->interrupt_fd, POLLIN}};
        if (poll(polled, 2, client->greeted ? -1 : GREETING_TIMEOUT_MS) == 0)
            return error_set(error, ERROR_UNAVAILABLE, "the broker does not answer");
        if ((*interrupted = polled[1].revents != 0))
            return true;
        if (polled[0].revents & ~POLLOUT)
            break;
    }
    char *end = buffer_reserve(&client->input, READ_BYTES);
    ssize_t got = read(client->fd, end, client->input.capacity - client->input.size);
    if (got <= 0)
        return error_set(error, ERROR_UNAVAILABLE, "the connection to the broker was lost");
    client->input.size += (size_t)got;
    return true;
}

bool client_next(struct client *client, struct frame *frame, struct error *error)
{
    for (bool interrupted = false; !interrupted;) {
        struct slice rest = slice_skip(buffer_slice(&client->input), client->taken);
        enum frame_status status = frame_read(&rest, FRAME_MAX_PAYLOAD_BYTES, frame);
        client->taken = client->input.size - rest.size;
        if (status == FRAME_BAD)
            return error_set(error, ERROR_FAILED,
                             "what answered is not a tutti broker; check the address");
        if (status == FRAME_PARTIAL) {
            if (!exchange(client, &interrupted, error))
                return false;
        } else if (!client->greeted) {
            client->refused = frame->type == FRAME_FAIL;
            if (!(client->greeted = frame_check_hello(frame, error)))
                return false;
        } else {
            if (frame->type == FRAME_ITEM)
                frame_write_credit(&client->output, frame->stream, frame->payload.size);
            return true;
        }
    }
    *frame = (struct frame){0};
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
