#include "sense/zeromq.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>

#include "base/array.h"
#include "os/symbols.h"

#define LIBRARY "libzmq.so.5"

/* libzmq's stable binary interface. */
enum {
    ZMQ_PAIR = 0,
    ZMQ_SUB = 2,
    ZMQ_DEALER = 5,
    ZMQ_MAX_SOCKETS = 2,
    ZMQ_SUBSCRIBE = 6,
    ZMQ_LINGER = 17,
    ZMQ_RECONNECT_IVL_MAX = 21,
    ZMQ_MAXMSGSIZE = 22,
    ZMQ_RCVHWM = 24,
    ZMQ_TCP_KEEPALIVE = 34,
    ZMQ_TCP_KEEPALIVE_CNT = 35,
    ZMQ_TCP_KEEPALIVE_IDLE = 36,
    ZMQ_TCP_KEEPALIVE_INTVL = 37,
    ZMQ_IPV6 = 42,
    ZMQ_DONTWAIT = 1,
    ZMQ_SNDMORE = 2,
    ZMQ_POLLIN = 1,
    ZMQ_EVENT_DISCONNECTED = 0x0200,
    ZMQ_EVENT_HANDSHAKE_SUCCEEDED = 0x1000, /* since 4.3 */
};

struct frame {
    _Alignas(void *) unsigned char opaque[64];
};

struct poll_item {
    void *socket;
    int descriptor;
    short wanted;
    short found;
};

enum {
    MAX_SOCKETS = 65535,
};

struct zeromq {
    void (*version)(int *major, int *minor, int *patch);
    const char *(*strerror)(int number);
    void *(*ctx_new)(void);
    int (*ctx_set)(void *context, int option, int value);
    int (*ctx_term)(void *context);
    void *(*socket)(void *context, int type);
    int (*close)(void *socket);
    int (*setsockopt)(void *socket, int option, const void *value, size_t size);
    int (*socket_monitor)(void *socket, const char *address, int events);
    int (*connect)(void *socket, const char *address);
    int (*send)(void *socket, const void *data, size_t size, int flags);
    int (*poll)(struct poll_item *items, int count, long timeout_ms);
    int (*msg_init)(struct frame *frame);
    int (*msg_recv)(struct frame *frame, void *socket, int flags);
    void *(*msg_data)(struct frame *frame);
    int (*msg_more)(const struct frame *frame);
    int (*msg_close)(struct frame *frame);

    void *context;
    unsigned long monitors_made;
    ARRAY(struct poll_item) awaited;
    ARRAY(struct inlet *) inlets; /* of each item that is awaited */
};

struct inlet {
    void *socket;
    bool is_readable;
};

struct zeromq_socket {
    struct zeromq *zeromq;
    struct inlet messages;
    struct inlet news; /* a subscriber's monitor */
};

#define CALL(name) offsetof(struct zeromq, name), "zmq_" #name

static const struct symbol calls[] = {
    {CALL(version)},        {CALL(strerror)}, {CALL(ctx_new)},  {CALL(ctx_set)},
    {CALL(ctx_term)},       {CALL(socket)},   {CALL(close)},    {CALL(setsockopt)},
    {CALL(socket_monitor)}, {CALL(connect)},  {CALL(send)},     {CALL(poll)},
    {CALL(msg_init)},       {CALL(msg_recv)}, {CALL(msg_data)}, {CALL(msg_more)},
    {CALL(msg_close)},
};

static const struct {
    int option;
    int value;
} options[] = {
    {ZMQ_LINGER, 0},
    {ZMQ_RECONNECT_IVL_MAX, 1000}, /* ms */
    {ZMQ_RCVHWM, 256},             /* messages; the rest wait at the peer */
    {ZMQ_TCP_KEEPALIVE, 1},
    {ZMQ_TCP_KEEPALIVE_IDLE, 5}, /* s */
    {ZMQ_TCP_KEEPALIVE_INTVL, 2},
    {ZMQ_TCP_KEEPALIVE_CNT, 3},
};

static bool load(struct zeromq *zeromq, struct error *error)
{
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_set(error, ERROR_NOT_FOUND, "%s", dlerror());
    const char *missing = symbols_bind(zeromq, library, calls, COUNT_OF(calls));
    if (missing)
        return error_set(error, ERROR_FAILED, LIBRARY " has no %s", missing);
    int major, minor, patch;
    zeromq->version(&major, &minor, &patch);
    return major > 4 || (major == 4 && minor >= 3) ||
           error_set(error, ERROR_FAILED, LIBRARY " is version %d.%d", major, minor);
}

struct zeromq *zeromq_create(struct error *error)
{
    struct zeromq *zeromq = MEMORY_NEW(struct zeromq);
    if (!load(zeromq, error))
        error_append(error, "; install ZeroMQ 4.3 or later (the package libzmq5 or zeromq), then "
                            "restart tutti");
    else if (!(zeromq->context = zeromq->ctx_new()))
        error_fill_system(error, "cannot start ZeroMQ");
    if (!zeromq->context) {
        zeromq_destroy(zeromq);
        return NULL;
    }
    zeromq->ctx_set(zeromq->context, ZMQ_MAX_SOCKETS, MAX_SOCKETS);
    return zeromq;
}

void zeromq_destroy(struct zeromq *zeromq)
{
    if (!zeromq)
        return;
    while (zeromq->context && zeromq->ctx_term(zeromq->context) < 0 && errno == EINTR)
        continue;
    ARRAY_FREE(&zeromq->awaited);
    ARRAY_FREE(&zeromq->inlets);
    free(zeromq);
}

void zeromq_close(struct zeromq_socket *socket)
{
    if (!socket)
        return;
    struct zeromq *zeromq = socket->zeromq;
    if (socket->news.socket) {
        /* First, since libzmq's own thread blocks on news that nobody can take. */
        zeromq->socket_monitor(socket->messages.socket, NULL, 0);
        zeromq->close(socket->news.socket);
    }
    if (socket->messages.socket)
        zeromq->close(socket->messages.socket);
    free(socket);
}

static bool open_socket(struct zeromq_socket *socket, int type, const char *address)
{
    struct zeromq *zeromq = socket->zeromq;
    void *made = socket->messages.socket = zeromq->socket(zeromq->context, type);
    for (size_t i = 0; made && i < COUNT_OF(options); i++) {
        if (zeromq->setsockopt(made, options[i].option, &options[i].value, sizeof(int)) < 0)
            return false;
    }
    /* With IPv6 allowed, a name would resolve to that alone, where vLLM does not listen. */
    int is_ipv6 = strchr(address, '[') != NULL;
    int64_t most = ZEROMQ_MAX_FRAME_BYTES;
    return made && zeromq->setsockopt(made, ZMQ_IPV6, &is_ipv6, sizeof(is_ipv6)) == 0 &&
           zeromq->setsockopt(made, ZMQ_MAXMSGSIZE, &most, sizeof(most)) == 0;
}

static bool open_monitor(struct zeromq_socket *socket)
{
    struct zeromq *zeromq = socket->zeromq;
    char address[48];
    snprintf(address, sizeof(address), "inproc://monitor-%lu", zeromq->monitors_made++);
    socket->news.socket = zeromq->socket(zeromq->context, ZMQ_PAIR);
    return socket->news.socket &&
           zeromq->socket_monitor(socket->messages.socket, address,
                                  ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED) == 0 &&
           zeromq->connect(socket->news.socket, address) == 0;
}

static struct zeromq_socket *fail(struct zeromq_socket *socket, const char *address,
                                  struct error *error)
{
    error_fill(error, ERROR_FAILED, "cannot connect to %s: %s", address,
               socket->zeromq->strerror(errno));
    zeromq_close(socket);
    return NULL;
}

struct zeromq_socket *zeromq_subscribe(struct zeromq *zeromq, const char *address,
                                       struct error *error)
{
    struct zeromq_socket *socket = MEMORY_NEW(struct zeromq_socket);
    socket->zeromq = zeromq;
    bool is_open = open_socket(socket, ZMQ_SUB, address) && open_monitor(socket) &&
                   zeromq->setsockopt(socket->messages.socket, ZMQ_SUBSCRIBE, "", 0) == 0 &&
                   zeromq->connect(socket->messages.socket, address) == 0;
    return is_open ? socket : fail(socket, address, error);
}

struct zeromq_socket *zeromq_ask(struct zeromq *zeromq, const char *address, struct slice request,
                                 struct error *error)
{
    struct zeromq_socket *socket = MEMORY_NEW(struct zeromq_socket);
    socket->zeromq = zeromq;
    bool is_sent =
        open_socket(socket, ZMQ_DEALER, address) &&
        zeromq->connect(socket->messages.socket, address) == 0 &&
        zeromq->send(socket->messages.socket, "", 0, ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0 &&
        zeromq->send(socket->messages.socket, request.data, request.size, ZMQ_DONTWAIT) >= 0;
    return is_sent ? socket : fail(socket, address, error);
}

static void await(struct zeromq *zeromq, struct inlet *inlet)
{
    ARRAY_PUSH(&zeromq->awaited, (struct poll_item){inlet->socket, .wanted = ZMQ_POLLIN});
    ARRAY_PUSH(&zeromq->inlets, inlet);
}

void zeromq_await_message(struct zeromq_socket *socket)
{
    await(socket->zeromq, &socket->messages);
}

void zeromq_await_news(struct zeromq_socket *subscriber)
{
    await(subscriber->zeromq, &subscriber->news);
}

void zeromq_wait(struct zeromq *zeromq, int descriptor, int timeout_ms)
{
    ARRAY_PUSH(&zeromq->awaited, (struct poll_item){NULL, descriptor, ZMQ_POLLIN});
    zeromq->poll(zeromq->awaited.items, (int)zeromq->awaited.count, timeout_ms);
    for (size_t i = 0; i < zeromq->inlets.count; i++)
        zeromq->inlets.items[i]->is_readable = zeromq->awaited.items[i].found & ZMQ_POLLIN;
    zeromq->awaited.count = zeromq->inlets.count = 0;
}

/* A message's frames arrive all together or not at all. */
static bool receive(struct zeromq *zeromq, struct inlet *inlet, struct zeromq_message *message)
{
    if (!inlet->is_readable)
        return false;
    struct frame frame;
    zeromq->msg_init(&frame);
    message->payload.size = 0;
    int size;
    while ((size = zeromq->msg_recv(&frame, inlet->socket, ZMQ_DONTWAIT)) >= 0) {
        *message = (struct zeromq_message){message->payload, message->label};
        message->payload.size = 0;
        buffer_append(&message->payload, zeromq->msg_data(&frame), (size_t)size);
        if (!zeromq->msg_more(&frame))
            break;
    }
    zeromq->msg_close(&frame);
    inlet->is_readable = size >= 0;
    return inlet->is_readable;
}

bool zeromq_receive(struct zeromq_socket *socket, struct zeromq_message *message)
{
    return receive(socket->zeromq, &socket->messages, message);
}

enum zeromq_news zeromq_take_news(struct zeromq_socket *subscriber)
{
    struct zeromq_message message = {0};
    uint16_t event = 0;
    if (receive(subscriber->zeromq, &subscriber->news, &message) &&
        message.label.size >= sizeof(event))
        memcpy(&event, message.label.data, sizeof(event));
    zeromq_message_free(&message);
    if (event == ZMQ_EVENT_DISCONNECTED)
        return ZEROMQ_LOST;
    return event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED ? ZEROMQ_JOINED : ZEROMQ_NO_NEWS;
}

void zeromq_message_free(struct zeromq_message *message)
{
    buffer_free(&message->label);
    buffer_free(&message->payload);
}
