#include "gateway/role.h"

#include "client/uplink.h"
#include "gateway/gateway.h"
#include "wire/msgpack.h"

struct role {
    uv_loop_t *loop;
    const char *state_dir;
    struct feed feed;
    struct config_source source;
    struct rpc_stream *applying; /* the broker's call, until it is answered or gone */
    struct gateway *gateway;
    struct uplink *uplink; /* NULL until every instance has been tried */
};

static void learn(void *context, const struct reading *readings, size_t count)
{
    gateway_learn(context, readings, count);
}

static void on_applied(void *context)
{
    struct role *role = context;
    if (role->applying)
        rpc_reply(role->applying, (struct slice){0});
    /* Only now does the broker know the new instances, so it is told their values after. */
    feed_attach(&role->feed, uplink_rpc(role->uplink));
    role->applying = NULL;
}

static void on_apply_abandoned(void *context, struct slice result, const struct error *error)
{
    (void)result;
    (void)error;
    ((struct role *)context)->applying = NULL;
}

static void apply(struct role *role, struct rpc_stream *stream, struct slice params)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_apply_abandoned};
    struct error error;
    char *path = slice_copy(msgpack_get_bytes(params, "path"));
    struct config *config = role->source.read(role->source.context, path, &error);
    if (config && (int64_t)config->digest != msgpack_get_int(params, "digest", 0)) {
        error_set(&error, ERROR_FAILED, "%s changed while it was being read; apply it again", path);
        config_destroy(config);
        config = NULL;
    }
    free(path);
    if (config && gateway_apply(role->gateway, config, &error))
        rpc_listen(role->applying = stream, &handlers, role);
    else
        rpc_fail(stream, &error);
}

static void on_called(void *context, struct rpc_stream *stream, struct slice method,
                      struct slice params)
{
    struct role *role = context;
    if (slice_is(method, FEED_METHOD)) {
        feed_read(params, role->feed.schema, (struct reading_sink){learn, role->gateway});
        rpc_reply(stream, (struct slice){0});
    } else if (slice_is(method, "config.apply")) {
        apply(role, stream, params);
    } else {
        rpc_fail_unknown(stream, method);
    }
}

static void on_connected(void *context, struct rpc *rpc)
{
    (void)context;
    rpc_call(rpc, "gateway.register", (struct slice){0}, NULL, NULL);
}

static void on_ready(void *context)
{
    struct role *role = context;
    role->uplink = uplink_start(
        role->loop, &(struct uplink_options){role->state_dir, "gateway", NULL, &role->feed,
                                             on_connected, on_called, role});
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

static void *start(uv_loop_t *loop, const void *role_options, struct error *error)
{
    const struct gateway_role_options *options = role_options;
    struct role *role = MEMORY_NEW(struct role);
    *role = (struct role){
        loop, options->state_dir, {options->config->schema, replay, role}, options->source};
    role->gateway = gateway_start(loop,
                                  &(struct gateway_options){.config = options->config,
                                                            .listener = options->listener,
                                                            .threads = options->threads,
                                                            .ready = on_ready,
                                                            .applied = on_applied,
                                                            .drain = options->drain,
                                                            .sink = {on_readings, role}},
                                  error);
    if (role->gateway)
        return role;
    free(role);
    return NULL;
}

static void stop(void *context)
{
    struct role *role = context;
    uplink_stop(role->uplink);
    gateway_stop(role->gateway);
    free(role);
}

const struct loop_role gateway_role = {"gateway", start, stop};
