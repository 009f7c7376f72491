#include "client/uplink.h"

#include "base/memory.h"
#include "client/client.h"
#include "net/socket.h"
#include "net/ticker.h"
#include "os/log.h"
#include "wire/msgpack.h"

enum {
    FIRST_RETRY_MS = 50,
    LONGEST_RETRY_MS = 1000,
};

struct uplink {
    struct uplink_options options;
    uv_loop_t *loop;
    struct ticker *retry; /* NULL once stopping */
    int64_t retry_ms;
    struct rpc *rpc;
    bool greeted;
    int64_t epoch;
};

static bool on_greeted(void *context, struct slice hello, struct error *error)
{
    struct uplink *uplink = context;
    int64_t epoch = msgpack_get_int(hello, "epoch", 0);
    if (epoch < uplink->epoch)
        return error_set(error, ERROR_DENIED, "a later broker has taken over");
    uplink->epoch = epoch;
    uplink->greeted = true;
    uplink->retry_ms = FIRST_RETRY_MS;
    feed_attach(uplink->options.feed, uplink->rpc);
    uplink->options.connected(uplink->options.context, uplink->rpc);
    return true;
}

static void on_called(void *context, struct rpc_stream *stream, struct slice method,
                      struct slice params)
{
    struct uplink *uplink = context;
    uplink->options.called(uplink->options.context, stream, method, params);
}

static void retry_later(struct uplink *uplink)
{
    ticker_once(uplink->retry, uplink->retry_ms);
    uplink->retry_ms =
        uplink->retry_ms < LONGEST_RETRY_MS / 2 ? 2 * uplink->retry_ms : LONGEST_RETRY_MS;
}

static void on_closed(void *context, const struct error *why)
{
    struct uplink *uplink = context;
    if (uplink->retry && uplink->greeted)
        log_warning("the %s lost the broker: %s", uplink->options.role, why->message);
    uplink->rpc = NULL;
    uplink->greeted = false;
    feed_attach(uplink->options.feed, NULL);
    if (uplink->retry)
        retry_later(uplink);
}

static void connect_now(void *context)
{
    static const struct rpc_handlers handlers = {on_greeted, on_called, on_closed};
    struct uplink *uplink = context;
    struct error error;
    int fd = socket_connect_local(uplink->options.state_dir, CLIENT_SOCKET_NAME, &error);
    if (fd < 0) {
        retry_later(uplink);
        return;
    }
    uplink->rpc = rpc_open(uplink->loop, fd, RPC_CONNECTED, (struct slice){0}, &handlers, uplink);
    rpc_greet(uplink->rpc, &(struct frame_hello){uplink->options.role, uplink->options.name,
                                                 .epoch = uplink->epoch});
}

struct uplink *uplink_start(uv_loop_t *loop, const struct uplink_options *options)
{
    struct uplink *uplink = MEMORY_NEW(struct uplink);
    *uplink =
        (struct uplink){*options, loop, ticker_create(loop, connect_now, uplink), FIRST_RETRY_MS};
    connect_now(uplink);
    return uplink;
}

void uplink_stop(struct uplink *uplink)
{
    if (!uplink)
        return;
    ticker_destroy(uplink->retry);
    uplink->retry = NULL;
    if (uplink->rpc)
        rpc_close(uplink->rpc, "stopping");
    free(uplink);
}

struct rpc *uplink_rpc(const struct uplink *uplink)
{
    return uplink && uplink->greeted ? uplink->rpc : NULL;
}
