#include "broker/bundles.h"

#include "broker/inquiries.h"
#include "config/bundle.h"
#include "os/log.h"

struct bundles {
    struct buffer files;
    struct buffer of_agents;
    struct buffer of_gateways;
};

struct bundles *bundles_create(const struct config *config)
{
    struct bundles *bundles = MEMORY_NEW(struct bundles);
    buffer_append_slice(&bundles->files, buffer_slice(&config->files_read));
    return bundles;
}

void bundles_destroy(struct bundles *bundles)
{
    buffer_free(&bundles->files);
    buffer_free(&bundles->of_agents);
    buffer_free(&bundles->of_gateways);
    free(bundles);
}

void bundles_save(struct broker *broker)
{
    struct buffer sealed = {0}, record = {0};
    if (broker->store->campaign &&
        secret_seal(&broker->environment_key, buffer_slice(&broker->bundles->files), &sealed)) {
        struct msgpack_open map = msgpack_begin_map(&record);
        msgpack_put_int(msgpack_field(map, "revision"),
                        revisions_newest(broker->options.revisions)->number);
        msgpack_put_binary(msgpack_field(map, "sealed"), buffer_slice(&sealed));
        journal_put(broker->journal, BUNDLES_KEY, buffer_slice(&record));
    }
    buffer_free(&record);
    buffer_free(&sealed);
}

void bundles_unseal(const struct broker *broker, struct slice record, struct buffer *files)
{
    const struct revision *newest = revisions_newest(broker->options.revisions);
    if (newest && newest->number == msgpack_get_int(record, "revision", 0))
        secret_unseal(&broker->environment_key, msgpack_get_bytes(record, "sealed"), files);
}

struct slice bundles_get(struct broker *broker, enum config_use role)
{
    struct bundles *bundles = broker->bundles;
    struct buffer *bundle = role == CONFIG_AGENT ? &bundles->of_agents : &bundles->of_gateways;
    const struct revision *revision = revisions_newest(broker->options.revisions);
    struct error error;
    if (!bundle->size && !bundle_pack(revision->path, buffer_slice(&revision->text),
                                      buffer_slice(&bundles->files), role, bundle, &error))
        log_error("cannot send the configuration to other hosts: %s", error.message);
    return buffer_slice(bundle);
}

enum call_outcome bundles_fetch(struct call *call, struct slice params, struct error *error)
{
    (void)params;
    enum config_use role =
        call->principal.permissions & PERMISSION_GATEWAY ? CONFIG_GATEWAY : CONFIG_AGENT;
    struct slice bundle = bundles_get(call->broker, role);
    if (!bundle.size)
        return error_set(error, ERROR_FAILED,
                         "the broker cannot send its configuration; its log says why");
    inquiries_answer_in_pieces(call, bundle);
    return CALL_ANSWERED;
}
