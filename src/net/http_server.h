/* A small HTTP/1.1 server for the control plane: one request at a time on each connection, with its
 * body buffered whole. The gateway has its own, tuned for proxying. */
#pragma once

#include <uv.h>

#include "net/channel.h"
#include "wire/http.h"

enum {
    HTTP_SERVER_MAX_BODY_BYTES = 8 << 20,
};

/* One request and its reply. It lasts until the reply is complete, or `abandoned` is called. */
struct http_exchange;

struct http_server_handlers {
    /* May be NULL. Sees each head before any body is read, and refuses it by replying. */
    void (*screen)(void *context, struct http_exchange *exchange, const struct http_head *head);
    /* The head and body last only for the call; the reply may come later. */
    void (*request)(void *context, struct http_exchange *exchange, const struct http_head *head,
                    struct slice body);
    /* May be NULL. Takes over a connection whose first byte is 0. */
    void (*foreign)(void *context, struct connection connection);
    /* May be NULL. For a client that opens with TLS; the port serves plain HTTP as well. */
    struct tls *(*secure)(void *context, int fd);
};

/* Takes over a listening socket. */
struct http_server *http_server_start(uv_loop_t *loop, int fd,
                                      const struct http_server_handlers *handlers, void *context);
void http_server_stop(struct http_server *server);

/* For a reply that is not made at once. `drained`, which may be NULL, is called from the loop when
 * a backlog has gone. */
void http_exchange_listen(struct http_exchange *exchange, void (*drained)(void *context),
                          void (*abandoned)(void *context), void *context);

void http_exchange_reply(struct http_exchange *exchange, int status, const char *content_type,
                         struct slice body);

/* Replies {"error": {"message": ...}}. */
void http_exchange_refuse(struct http_exchange *exchange, int status, const char *message);

/* A reply of status 200 in pieces. One that is not `whole` is cut off, so that it looks so. */
void http_exchange_begin(struct http_exchange *exchange, const char *content_type);
void http_exchange_write(struct http_exchange *exchange, struct slice piece);
void http_exchange_end(struct http_exchange *exchange, bool whole);

bool http_exchange_has_backlog(const struct http_exchange *exchange);

/* Whether others on the network could have read the request. */
bool http_exchange_is_exposed(const struct http_exchange *exchange);
