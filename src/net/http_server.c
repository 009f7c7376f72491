/* A connection is its own exchange, and goes round
 *
 *     READING_HEAD -> READING_BODY -> ANSWERING -> READING_HEAD
 *
 * or from any of them to CLOSING, in which the reply goes out and input is read and dropped, since
 * closing a socket with unread input would reset it before the client had read the reply. */
#include "net/http_server.h"

#include "base/list.h"
#include "net/listener.h"
#include "net/socket.h"
#include "net/ticker.h"
#include "net/watch.h"
#include "wire/msgpack.h"
#include "wire/msgpack_json.h"

enum {
    READ_TIMEOUT_MS = 60000, /* for a whole request, with the idle time before it */
    LINGER_MS = 5000,
    BODY_BUDGET_BYTES = 256 << 20,
};

enum phase {
    READING_HEAD,
    READING_BODY,
    ANSWERING,
    CLOSING,
};

struct http_server {
    uv_loop_t *loop;
    struct listener *listener;
    const struct http_server_handlers *handlers;
    void *context;
    struct list exchanges;
    size_t buffered_bytes; /* of all bodies */
};

struct http_exchange {
    struct channel channel;
    struct http_server *server;
    struct list link;
    struct ticker *next_turn; /* for a request that came while another was being answered */
    enum phase phase;
    bool fresh; /* nothing has been parsed yet */
    size_t scanned;
    struct buffer head_bytes;
    struct http_head head;
    struct http_body decoder;
    struct buffer body;
    bool keep_alive;
    void (*drained)(void *context);
    void (*abandoned)(void *context);
    void *context;
};

static void drop_body(struct http_exchange *exchange)
{
    exchange->server->buffered_bytes -= exchange->body.size;
    buffer_free(&exchange->body);
}

static void leave_server(struct http_exchange *exchange)
{
    drop_body(exchange);
    list_remove(&exchange->link);
    ticker_destroy(exchange->next_turn);
    exchange->phase = CLOSING;
}

static void on_broken(struct channel *channel)
{
    struct http_exchange *exchange = CONTAINER_OF(channel, struct http_exchange, channel);
    leave_server(exchange);
    channel_close(channel);
    if (exchange->abandoned)
        exchange->abandoned(exchange->context);
}

static void on_released(struct channel *channel)
{
    struct http_exchange *exchange = CONTAINER_OF(channel, struct http_exchange, channel);
    buffer_free(&exchange->head_bytes);
    free(exchange);
}

static void hang_up_when_sent(struct http_exchange *exchange)
{
    bool sent = !channel_backlog(&exchange->channel);
    channel_set_timeout(&exchange->channel, sent ? LINGER_MS : READ_TIMEOUT_MS);
    if (sent && exchange->channel.tls)
        tls_finish(exchange->channel.tls);
    if (sent)
        shutdown(watch_fd(exchange->channel.watch), SHUT_WR);
}

static void finish_reply(struct http_exchange *exchange)
{
    http_exchange_listen(exchange, NULL, NULL, NULL);
    channel_flush(&exchange->channel);
    exchange->phase = exchange->keep_alive ? READING_HEAD : CLOSING;
    if (exchange->phase == CLOSING) {
        hang_up_when_sent(exchange);
    } else {
        channel_set_timeout(&exchange->channel, READ_TIMEOUT_MS);
        ticker_once(exchange->next_turn, 0);
    }
}

static bool wants_content(const struct http_exchange *exchange)
{
    return !slice_is(exchange->head.method, "HEAD");
}

static void write_head(struct http_exchange *exchange, int status, const char *content_type)
{
    exchange->keep_alive &= exchange->phase == ANSWERING;
    buffer_printf(&exchange->channel.output,
                  "HTTP/1.1 %d %s\r\ncontent-type: %s\r\nx-content-type-options: nosniff\r\n%s%s",
                  status, http_reason_phrase(status), content_type,
                  status == 401 ? "www-authenticate: Bearer\r\n" : "",
                  exchange->keep_alive ? "" : "connection: close\r\n");
}

void http_exchange_reply(struct http_exchange *exchange, int status, const char *content_type,
                         struct slice body)
{
    write_head(exchange, status, content_type);
    buffer_printf(&exchange->channel.output, "content-length: %zu\r\n\r\n", body.size);
    if (wants_content(exchange))
        buffer_append_slice(&exchange->channel.output, body);
    finish_reply(exchange);
}

void http_exchange_refuse(struct http_exchange *exchange, int status, const char *message)
{
    struct buffer packed = {0};
    struct buffer json = {0};
    struct msgpack_open error =
        msgpack_begin_map(msgpack_field(msgpack_begin_map(&packed), "error"));
    msgpack_put_text(msgpack_field(error, "message"), message);
    msgpack_to_json(&json, buffer_slice(&packed));
    buffer_append_text(&json, "\n");
    http_exchange_reply(exchange, status, "application/json", buffer_slice(&json));
    buffer_free(&json);
    buffer_free(&packed);
}

void http_exchange_begin(struct http_exchange *exchange, const char *content_type)
{
    write_head(exchange, 200, content_type);
    buffer_append_text(&exchange->channel.output, exchange->head.minor_version
                                                      ? "transfer-encoding: chunked\r\n\r\n"
                                                      : "\r\n");
    channel_flush(&exchange->channel);
}

static void write_chunk(struct http_exchange *exchange, struct slice piece)
{
    struct buffer *output = &exchange->channel.output;
    if (!wants_content(exchange))
        return;
    if (exchange->head.minor_version)
        buffer_printf(output, "%zx\r\n", piece.size);
    buffer_append_slice(output, piece);
    if (exchange->head.minor_version)
        buffer_append_text(output, "\r\n");
}

void http_exchange_write(struct http_exchange *exchange, struct slice piece)
{
    if (piece.size) {
        write_chunk(exchange, piece);
        channel_flush(&exchange->channel);
    }
}

void http_exchange_end(struct http_exchange *exchange, bool whole)
{
    if (whole)
        write_chunk(exchange, (struct slice){0});
    exchange->keep_alive &= whole;
    finish_reply(exchange);
}

bool http_exchange_has_backlog(const struct http_exchange *exchange)
{
    return channel_backlog(&exchange->channel) > 0;
}

bool http_exchange_is_exposed(const struct http_exchange *exchange)
{
    return !exchange->channel.tls && !socket_peer_is_loopback(watch_fd(exchange->channel.watch));
}

void http_exchange_listen(struct http_exchange *exchange, void (*drained)(void *context),
                          void (*abandoned)(void *context), void *context)
{
    exchange->drained = drained;
    exchange->abandoned = abandoned;
    exchange->context = context;
}

static void refuse_as_too_large(struct http_exchange *exchange)
{
    http_exchange_refuse(exchange, 413, "the body is larger than the limit of 8 MiB");
}

static void read_head(struct http_exchange *exchange)
{
    struct http_server *server = exchange->server;
    struct buffer *input = &exchange->channel.input;
    struct http_head *head = &exchange->head;
    enum http_progress progress = http_parse_request(buffer_slice(input), &exchange->scanned, head);
    if (progress == HTTP_FAULT) {
        head->method = (struct slice){0};
        http_exchange_refuse(exchange, head->fault.status, head->fault.reason);
    }
    if (progress != HTTP_DONE)
        return;
    /* The head must stay put while the input moves. */
    exchange->head_bytes.size = 0;
    buffer_append(&exchange->head_bytes, input->data, head->size);
    buffer_consume(input, head->size);
    http_parse_request(buffer_slice(&exchange->head_bytes), &exchange->scanned, head);
    http_body_start(&exchange->decoder, head);
    exchange->keep_alive = head->keep_alive && head->minor_version;
    exchange->phase = READING_BODY;
    if (server->handlers->screen)
        server->handlers->screen(server->context, exchange, head);
    if (exchange->phase == READING_BODY && head->length > HTTP_SERVER_MAX_BODY_BYTES)
        refuse_as_too_large(exchange);
    if (exchange->phase == READING_BODY && head->expects_continue) {
        buffer_append_text(&exchange->channel.output, "HTTP/1.1 100 Continue\r\n\r\n");
        channel_flush(&exchange->channel);
    }
}

static void read_body(struct http_exchange *exchange)
{
    struct http_server *server = exchange->server;
    struct buffer *input = &exchange->channel.input;
    struct slice rest = buffer_slice(input);
    enum http_progress progress;
    do {
        struct slice piece;
        progress = http_body_next(&exchange->decoder, &rest, &piece);
        buffer_append_slice(&exchange->body, piece);
        server->buffered_bytes += piece.size;
    } while (progress == HTTP_INCOMPLETE && rest.size);
    buffer_consume(input, input->size - rest.size);

    if (progress == HTTP_FAULT) {
        http_exchange_refuse(exchange, exchange->decoder.fault.status,
                             exchange->decoder.fault.reason);
    } else if (exchange->body.size > HTTP_SERVER_MAX_BODY_BYTES) {
        refuse_as_too_large(exchange);
    } else if (progress == HTTP_DONE) {
        exchange->phase = ANSWERING;
        channel_set_timeout(&exchange->channel, 0);
        server->handlers->request(server->context, exchange, &exchange->head,
                                  buffer_slice(&exchange->body));
    } else if (server->buffered_bytes > BODY_BUDGET_BYTES) {
        http_exchange_refuse(exchange, 503, "too many bodies are arriving at once; try again");
    }
    if (exchange->phase != READING_BODY)
        drop_body(exchange);
}

/* At most one request, so that a client that pipelines takes turns with the others. */
static void take_turn(void *context)
{
    struct http_exchange *exchange = context;
    if (exchange->phase == READING_HEAD && exchange->channel.input.size &&
        !channel_backlog(&exchange->channel))
        read_head(exchange);
    if (exchange->phase == READING_BODY)
        read_body(exchange);
}

static void on_received(struct channel *channel)
{
    struct http_exchange *exchange = CONTAINER_OF(channel, struct http_exchange, channel);
    struct http_server *server = exchange->server;
    if (exchange->fresh && channel->input.data[0] == '\0' && server->handlers->foreign) {
        leave_server(exchange);
        server->handlers->foreign(server->context, channel_release(channel));
        return;
    }
    exchange->fresh = false;
    take_turn(exchange);
    if (exchange->phase == CLOSING)
        channel->input.size = 0;
    else if (channel->input.size > HTTP_SERVER_MAX_BODY_BYTES / 8)
        on_broken(channel); /* it sends far ahead of the replies that it reads */
}

static void on_drained(struct channel *channel)
{
    struct http_exchange *exchange = CONTAINER_OF(channel, struct http_exchange, channel);
    if (exchange->phase == CLOSING)
        hang_up_when_sent(exchange);
    else if (exchange->drained)
        exchange->drained(exchange->context);
    else
        take_turn(exchange);
}

static struct tls *secure(struct channel *channel, int fd)
{
    const struct http_server *server = CONTAINER_OF(channel, struct http_exchange, channel)->server;
    return server->handlers->secure ? server->handlers->secure(server->context, fd) : NULL;
}

static void on_accepted(void *context, int fd)
{
    static const struct channel_handlers handlers = {on_received, on_drained, on_broken,
                                                     on_released, secure};
    struct http_server *server = context;
    struct http_exchange *exchange = MEMORY_NEW(struct http_exchange);
    exchange->server = server;
    exchange->fresh = true;
    exchange->next_turn = ticker_create(server->loop, take_turn, exchange);
    list_append(&server->exchanges, &exchange->link);
    channel_open(&exchange->channel, server->loop, fd, &handlers);
    channel_set_timeout(&exchange->channel, READ_TIMEOUT_MS);
}

struct http_server *http_server_start(uv_loop_t *loop, int fd,
                                      const struct http_server_handlers *handlers, void *context)
{
    struct http_server *server = MEMORY_NEW(struct http_server);
    *server = (struct http_server){loop, listener_start(loop, fd, on_accepted, server), handlers,
                                   context};
    list_init(&server->exchanges);
    return server;
}

void http_server_stop(struct http_server *server)
{
    if (!server)
        return;
    listener_stop(server->listener);
    LIST_EACH (struct http_exchange, exchange, &server->exchanges, link)
        on_broken(&exchange->channel);
    free(server);
}
