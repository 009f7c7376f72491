#include "broker/proposal.h"

#include <inttypes.h>
#include <limits.h>

#include "base/text.h"
#include "broker/cloud.h"
#include "broker/peer.h"
#include "broker/services.h"
#include "config/cast.h"
#include "config/change.h"
#include "operator/clusters.h"
#include "schedule/orphans.h"
#include "schedule/preview.h"

static bool read_file(struct revision *revision, const struct call *call, struct slice params,
                      struct error *error)
{
    struct slice path = msgpack_get_bytes(params, "path"), text = msgpack_get(params, "text");
    if (!slice_starts_with(path, "/") || path.size >= PATH_MAX || slice_holds(path, '\0'))
        return error_invalid(error, "a configuration needs the absolute path of its file");
    char *name = slice_copy(path);
    revision->origin = REVISION_APPLY;
    if (text.size) {
        revision->path = name;
        buffer_append_slice(&revision->text, msgpack_bytes(text));
        return true;
    }
    bool ok =
        call->peer->local
            ? revision_check_path(name, error) && revision_read_file(revision, name, error)
            : error_invalid(error, "%s is too large to send; apply it on the leading broker's host",
                            TEXT_SHOWN(path));
    free(name);
    return ok;
}

static bool read_revision(struct revision *revision, const struct call *call, struct slice params,
                          struct error *error)
{
    const struct revisions *revisions = call->broker->options.revisions;
    struct slice number = msgpack_get_bytes(params, "revision");
    if (!number.size)
        return read_file(revision, call, params, error);
    const struct revision *old = revisions_find(revisions, number, error);
    if (!old)
        return false;
    *revision = (struct revision){
        .origin = REVISION_RESTORE, .restores = old->number, .path = text_copy(old->path)};
    buffer_append_slice(&revision->text, buffer_slice(&old->text));
    return true;
}

bool proposal_read(struct proposal *proposal, const struct call *call, struct slice params,
                   struct error *error)
{
    const struct config_source *source = &call->broker->options.source;
    struct revision *revision = &proposal->revision;
    if (!read_revision(revision, call, params, error))
        return false;
    proposal->config =
        source->read(source->context, revision->path, buffer_slice(&revision->text), error);
    if (!proposal->config && revision->restores)
        error_fill_prefix(error, "revision %" PRId64, revision->restores);
    return proposal->config && cloud_check_change(call->broker, &proposal->config->cloud, error);
}

void proposal_free(struct proposal *proposal)
{
    revision_free(&proposal->revision);
    config_destroy(proposal->config);
    buffer_free(&proposal->report);
}

static bool has_instance(const struct ontology *ontology, const char *name)
{
    struct entity instance;
    return ontology_find(ontology, ENTITY_INSTANCE, slice_of(name), &instance) &&
           ontology_is_present(ontology, instance);
}

static void describe_instances(const struct ontology *old, const struct config *config,
                               struct msgpack_open map)
{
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
        if (has_instance(old, name) && !has_instance(config->ontology, name) &&
            !strstr(name, CAST_SEPARATOR))
            msgpack_put_text(msgpack_item(names), name);
    }
}

static void describe_warnings(const struct scheduler *scheduler, const struct config *config,
                              struct msgpack_open map)
{
    struct msgpack_open warnings = msgpack_begin_array(msgpack_field(map, "warnings"));
    ARRAY_EACH (warning, &config->warnings)
        msgpack_put_text(msgpack_item(warnings), *warning);
    struct buffer sentence = {0};
    orphans_warn(scheduler, &config->governance, &sentence);
    if (sentence.size)
        msgpack_put_string(msgpack_item(warnings), buffer_slice(&sentence));
    buffer_free(&sentence);
}

bool proposal_judge(struct proposal *proposal, const struct broker *broker, int64_t now_ms,
                    struct error *error)
{
    const struct scheduler *scheduler = &broker->scheduler;
    const struct config *config = proposal->config;
    struct preview *preview = NULL;
    if (config_changes_policy(&broker->digests, &config->digests)) {
        if (scheduler->is_settling) /* evictions are put off, so none would be seen */
            return error_set(error, ERROR_UNAVAILABLE,
                             "hosts are still joining after a restart, so it cannot be told what "
                             "this would evict; try again within a minute");
        if (!services_check_consumers(broker, &config->governance, error) ||
            !orphans_check(scheduler, &config->governance, error) ||
            !clusters_check_removals(broker->clusters, &config->clusters, error))
            return error_prefix(error, "nothing was applied");
        preview = preview_create(scheduler, &config->governance, config->ontology, now_ms);
    }
    proposal->victim_count = preview ? preview_victim_count(preview) : 0;
    proposal->report.size = 0;
    struct msgpack_open map = proposal->map = msgpack_begin_map(&proposal->report);
    config_describe_sections(&broker->digests, &config->digests, msgpack_field(map, "sections"));
    config_describe_plans(scheduler->governance, &config->governance,
                          now_ms + scheduler->utc_offset_ms, msgpack_field(map, "plans"));
    describe_instances(broker->ontology, config, map);
    describe_warnings(scheduler, config, map);
    preview_describe(preview, map);
    msgpack_put_int(msgpack_field(map, "victims"), (int64_t)proposal->victim_count);
    preview_destroy(preview);
    return true;
}
