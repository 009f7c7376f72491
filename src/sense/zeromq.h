/* The little of ZeroMQ that KV events need. libzmq is loaded at run time, so tutti builds and
 * starts without it. A context and its sockets belong to one thread. Only zeromq_wait() blocks. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    ZEROMQ_MAX_FRAME_BYTES = 16 << 20, /* a peer that sends more is disconnected */
};

/* The last two frames of a message. */
struct zeromq_message {
    struct buffer label;
    struct buffer payload;
};

enum zeromq_news {
    ZEROMQ_NO_NEWS,
    ZEROMQ_JOINED,
    ZEROMQ_LOST,
};

struct zeromq *zeromq_create(struct error *error);

/* Close its sockets first. */
void zeromq_destroy(struct zeromq *zeromq);

/* A SUB socket, for every topic. It keeps trying to connect. */
struct zeromq_socket *zeromq_subscribe(struct zeromq *zeromq, const char *address,
                                       struct error *error);

/* A DEALER socket that sends one request, as REQ would, and may get many replies. */
struct zeromq_socket *zeromq_ask(struct zeromq *zeromq, const char *address, struct slice request,
                                 struct error *error);

void zeromq_close(struct zeromq_socket *socket);

/* These add to what the next wait is for. The socket must stay open until it has returned. */
void zeromq_await_message(struct zeromq_socket *socket);
void zeromq_await_news(struct zeromq_socket *subscriber);

/* Also returns once `descriptor` is readable. */
void zeromq_wait(struct zeromq *zeromq, int descriptor, int timeout_ms);

/* These find nothing, at no cost, unless a wait has seen that there is something. */
bool zeromq_receive(struct zeromq_socket *socket, struct zeromq_message *message);
enum zeromq_news zeromq_take_news(struct zeromq_socket *subscriber);

void zeromq_message_free(struct zeromq_message *message);
