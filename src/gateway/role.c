#include "gateway/role.h"

#include "gateway/courier.h"
#include "gateway/gateway.h"
#include "wire/msgpack.h"

struct role {
    uv_loop_t *loop;
    struct uplink_origin origin;
    const char *host_name;
    struct feed feed;
    struct config_source source;
    struct buffer text;           /* of the next configuration, as far as it has come */
    struct rpc_stream *preparing; /* the broker's call, until it is answered or gone */
    struct gateway *gateway;
    struct courier *courier;
    struct uplink *uplink; /* NULL until every instance has been tried */
};

static void learn(void *context, const struct reading *readings, size_t count)
{
    gateway_learn(context, readings, count);
}

static void on_prepared(void *context)
{
    struct role *role = context;
    if (role->preparing)
        rpc_reply(role->preparing, (struct slice){0});
    role->preparing = NULL;
}

static void on_prepare_abandoned(void *context, struct slice result, const struct error *error)
{
    (void)result;
    (void)error;
    ((struct role *)context)->preparing = NULL;
}

/* broker/apply.h describes the exchange. */
static void prepare(struct role *role, struct rpc_stream *stream, struct slice params)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_prepare_abandoned};
    struct error error;
    char *path = msgpack_copy_text(msgpack_get(params, "path"));
    buffer_append_slice(&role->text, msgpack_get_bytes(params, "text"));
    struct config *config =
        role->source.read(role->source.context, path, buffer_slice(&role->text), &error);
    buffer_free(&role->text);
    free(path);
    if (config && gateway_prepare(role->gateway, config, &error))
        rpc_listen(role->preparing = stream, &handlers, role);
    else
        rpc_fail(stream, &error);
}

static void commit(struct role *role, struct rpc_stream *stream)
{
    struct error error;
    if (!gateway_commit(role->gateway, &error)) {
        rpc_fail(stream, &error);
        return;
    }
    /* The new instances' values go first, so that whoever applied them finds them listed. */
    feed_attach(&role->feed, uplink_rpc(role->uplink));
    rpc_reply(stream, (struct slice){0});
}

static void discard(struct role *role)
{
    gateway_discard(role->gateway);
    buffer_free(&role->text);
}

static void on_called(void *context, struct rpc_stream *stream, struct slice method,
                      struct slice params)
{
    struct role *role = context;
    if (slice_is(method, FEED_METHOD)) {
        feed_read(params, role->feed.schema, (struct reading_sink){learn, role->gateway});
        rpc_reply(stream, (struct slice){0});
    } else if (slice_is(method, "config.text")) {
        buffer_append_slice(&role->text, msgpack_get_bytes(params, "text"));
        rpc_reply(stream, (struct slice){0});
    } else if (slice_is(method, "config.prepare")) {
        prepare(role, stream, params);
    } else if (slice_is(method, "config.commit")) {
        commit(role, stream);
    } else if (slice_is(method, "config.discard")) {
        discard(role);
        rpc_reply(stream, (struct slice){0});
    } else {
        rpc_fail_unknown(stream, method);
    }
}

static void on_connected(void *context, struct rpc *rpc)
{
    struct role *role = context;
    discard(role); /* the broker has given up whatever it began on the last connection */
    courier_send(role->courier);
    rpc_call(rpc, "gateway.register", (struct slice){0}, NULL, NULL);
}

static void on_ready(void *context)
{
    struct role *role = context;
    role->uplink = uplink_start(
        role->loop, &(struct uplink_options){role->origin, "gateway", role->host_name, &role->feed,
                                             on_connected, on_called, .context = role});
}

static void on_readings(void *context, const struct reading *readings, size_t count)
{
    struct role *role = context;
    feed_take(&role->feed, readings, count);
}

static void replay(void *context)
{
    struct role *role = context;
    gateway_replay(role->gateway);
}

static struct rpc *broker_of(void *context)
{
    const struct role *role = context;
    return uplink_rpc(role->uplink);
}

static void on_closing(void *context)
{
    struct role *role = context;
    courier_stop(role->courier);
}

static void *start(uv_loop_t *loop, const void *role_options, struct error *error)
{
    const struct gateway_role_options *options = role_options;
    struct role *role = MEMORY_NEW(struct role);
    *role = (struct role){loop,
                          options->origin,
                          options->host_name,
                          {options->config->schema, replay, role},
                          options->source};
    role->gateway = gateway_start(loop,
                                  &(struct gateway_options){.config = options->config,
                                                            .listener = options->listener,
                                                            .threads = options->threads,
                                                            .ready = on_ready,
                                                            .prepared = on_prepared,
                                                            .closing = on_closing,
                                                            .drain = options->drain,
                                                            .sink = {on_readings, role}},
                                  error);
    if (!role->gateway) {
        free(role);
        return NULL;
    }
    role->courier =
        courier_start(loop, gateway_books(role->gateway), role->origin.state_dir, broker_of, role);
    return role;
}

static void stop(void *context)
{
    struct role *role = context;
    uplink_stop(role->uplink);
    gateway_stop(role->gateway);
    buffer_free(&role->text);
    free(role);
}

const struct loop_role gateway_role = {"gateway", start, stop};
