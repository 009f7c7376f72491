#include "broker/apply.h"

#include "broker/sharing.h"
#include "os/log.h"

/* It outlives a caller who leaves, since the gateway goes on regardless. */
struct applying {
    struct broker *broker;
    struct call *call; /* or NULL */
    struct config *config;
    char *path;
};

static bool has_instance(const struct ontology *ontology, const char *name)
{
    struct entity instance;
    return ontology_find(ontology, ENTITY_INSTANCE, slice_of(name), &instance) &&
           ontology_is_present(ontology, instance);
}

static void describe_changes(const struct ontology *old, const struct config *config,
                             struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    struct msgpack_open names = msgpack_begin_array(msgpack_field(map, "added"));
    ARRAY_EACH (instance, &config->instances) {
        if (!has_instance(old, instance->name))
            msgpack_put_text(msgpack_item(names), instance->name);
    }
    names = msgpack_begin_array(msgpack_field(map, "draining"));
    ARRAY_EACH (instance, &config->instances) {
        if (instance->is_draining)
            msgpack_put_text(msgpack_item(names), instance->name);
    }
    names = msgpack_begin_array(msgpack_field(map, "removed"));
    for (uint32_t row = 0; row < ontology_count(old, ENTITY_INSTANCE); row++) {
        const char *name = ontology_name(old, (struct entity){ENTITY_INSTANCE, row});
        if (has_instance(old, name) && !has_instance(config->ontology, name))
            msgpack_put_text(msgpack_item(names), name);
    }
    names = msgpack_begin_array(msgpack_field(map, "warnings"));
    ARRAY_EACH (warning, &config->warnings)
        msgpack_put_text(msgpack_item(names), *warning);
}

static void on_gateway_done(void *context, struct slice result, const struct error *error)
{
    (void)result;
    struct applying *applying = context;
    struct broker *broker = applying->broker;
    if (!error) {
        if (applying->call)
            describe_changes(broker->ontology, applying->config, &applying->call->result);
        ontology_restate(broker->ontology, applying->config->ontology);
        sharing_attach(broker->sharing, sharing_gateway(broker->sharing));
        log_info("applied %s", applying->path);
    }
    if (applying->call && error)
        call_fail(applying->call, error);
    else if (applying->call)
        call_finish(applying->call);
    config_destroy(applying->config);
    free(applying->path);
    free(applying);
}

static void on_abandoned(struct call *call)
{
    ((struct applying *)call->deferral_state)->call = NULL;
}

enum call_outcome apply_config(struct call *call, struct slice params, struct error *error)
{
    static const struct call_deferral deferral = {.abandoned = on_abandoned};
    static const struct rpc_stream_handlers handlers = {.ended = on_gateway_done};
    struct broker *broker = call->broker;
    struct rpc *gateway = sharing_gateway(broker->sharing);
    if (!gateway)
        return error_set(error, ERROR_UNAVAILABLE, "the gateway has not joined yet; try again");
    char *path = slice_copy(msgpack_get_bytes(params, "path"));
    struct config *config =
        broker->options.source.read(broker->options.source.context, path, error);
    if (!config) {
        free(path);
        return CALL_FAILED;
    }
    struct applying *applying = MEMORY_NEW(struct applying);
    *applying = (struct applying){broker, call, config, path};
    call_defer(call, &deferral, applying);
    struct buffer order = {0};
    struct msgpack_open map = msgpack_begin_map(&order);
    msgpack_put_text(msgpack_field(map, "path"), path);
    msgpack_put_int(msgpack_field(map, "digest"), (int64_t)config->digest);
    rpc_call(gateway, "config.apply", buffer_slice(&order), &handlers, applying);
    buffer_free(&order);
    return CALL_DEFERRED;
}
