#include "broker/entities.h"

#include <ctype.h>

#include "base/text.h"
#include "broker/overflow.h"
#include "broker/peer.h"
#include "broker/sharing.h"
#include "config/sections.h"
#include "net/feed.h"
#include "ontology/listing.h"
#include "operator/clusters.h"
#include "os/clock.h"
#include "os/log.h"

/* What one agent can make the broker hold. */
enum {
    MAX_DEVICE_NAME_BYTES = 63,
    MAX_TEXT_BYTES = 4 << 20,
};

/* What is kept of one connection's feed. */
struct peer_feed {
    struct feed_reader reader;
    reporter_id reporter;
    bool names_instances;
    bool has_exceeded;
};

/* The configuration may give values to a whole range of hosts, of which few have joined. */
static bool has_joined(const struct broker *broker, struct entity entity)
{
    if (entity.kind >= ENTITY_INSTANCE)
        return true;
    struct entity host = entity;
    if (entity.kind == ENTITY_DEVICE)
        ontology_host_of(broker->ontology, entity, &host);
    const struct machine *machine = fleet_machine(&broker->scheduler.fleet, host.row);
    return machine && machine->boot_id;
}

static enum call_outcome list_in(const struct ontology *ontology, struct call *call,
                                 enum entity_kind kind, struct slice params, struct error *error)
{
    struct listing_query query;
    if (!listing_query(&query, ontology, kind, msgpack_get_bytes(params, "resreq"), error))
        return CALL_FAILED;
    int64_t now_ms = clock_steady_ms();
    for (size_t i = 0; i < query.count; i++) {
        struct entity entity = {kind, query.rows[i]};
        if (has_joined(call->broker, entity))
            listing_put_entity(&call->items, ontology, entity, now_ms);
    }
    buffer_append_slice(&call->result, buffer_slice(&query.summary));
    listing_query_free(&query);
    return CALL_ANSWERED;
}

enum call_outcome entities_list(struct call *call, struct slice params, struct error *error)
{
    static const char *const methods[ENTITY_KIND_COUNT] = {
        "hosts.list", "devices.list", "instances.list",  "clusters.list",
        "pods.list",  "quotas.list",  "autoscalers.list"};
    enum entity_kind kind = 0;
    while (kind + 1 < ENTITY_KIND_COUNT && strcmp(methods[kind], call->method) != 0)
        kind++;
    if (kind <= ENTITY_INSTANCE)
        return list_in(call->broker->ontology, call, kind, params, error);
    struct ontology *clone = ontology_clone(call->broker->ontology);
    clusters_describe(call->broker->clusters, kind, clone);
    if (kind == ENTITY_CLUSTER)
        overflow_describe(call->broker, clone);
    enum call_outcome outcome = list_in(clone, call, kind, params, error);
    ontology_destroy(clone);
    return outcome;
}

enum call_outcome entities_list_schema(struct call *call, struct slice params, struct error *error)
{
    (void)params;
    (void)error;
    listing_put_schema(&call->items, call->broker->options.config->schema);
    return CALL_ANSWERED;
}

static bool exceed(const struct peer *peer, const char *limit)
{
    if (!peer->feed->has_exceeded)
        log_warning("skipping values from the agent of %s: %s", peer->name, limit);
    peer->feed->has_exceeded = true;
    return false;
}

static bool is_device_name(const char *part)
{
    size_t size = 0;
    while (isalnum((unsigned char)part[size]) || (size && part[size] && strchr("_-.:", part[size])))
        size++;
    return size && size <= MAX_DEVICE_NAME_BYTES && !part[size];
}

static bool resolve_device(const struct peer *peer, const char *part, struct entity *device)
{
    struct ontology *ontology = peer->broker->ontology;
    struct entity host = peer->machine->entity;
    if (ontology_find_device(ontology, host, slice_of(part), device))
        return true;
    size_t count;
    ontology_devices_of(ontology, host, &count);
    if (!is_device_name(part))
        return exceed(peer, "a device's name takes up to 63 letters, digits and _-.:");
    if (count >= CONFIG_MAX_HOST_DEVICES) /* of all that it ever named, since rows stay */
        return exceed(peer, "a host may name at most 1024 devices");
    *device = ontology_add_device(ontology, host, slice_of(part));
    return true;
}

/* What an agent means by a part. It speaks for its host, that host's devices, and the instances
 * that stand on it, or under `up` on no host. */
static bool resolve(const struct peer *peer, const char *part, struct entity *entity)
{
    struct ontology *ontology = peer->broker->ontology;
    struct entity base;
    if (part && ontology_find(ontology, ENTITY_INSTANCE, slice_of(part), entity))
        return ontology_host_of(ontology, *entity, &base) ? base.row == peer->machine->entity.row
                                                          : peer->local;
    *entity = peer->machine->entity;
    return !part || resolve_device(peer, part, entity);
}

static bool has_room(const struct peer *peer, const char *string)
{
    size_t held = ontology_text_bytes(peer->broker->ontology, peer->feed->reporter);
    return held + strlen(string) <= MAX_TEXT_BYTES ||
           exceed(peer, "its strings may take 4MiB in all");
}

static void record_one(struct peer *peer, struct entity entity, struct reading reading)
{
    struct broker *broker = peer->broker;
    if (reading.value.type == VALUE_STRING && !has_room(peer, reading.value.string))
        reading.value = value_unknown();
    if (!ontology_report_by(broker->ontology, peer->feed->reporter, entity, reading.resource,
                            reading.value, reading.stale_since_ms))
        return;
    if (entity.kind != ENTITY_INSTANCE) {
        scheduler_value_changed(&broker->scheduler, peer->machine, reading.resource);
        return;
    }
    peer->feed->names_instances = true;
    sharing_include(broker->sharing, reading.resource);
}

static void record(void *context, const struct reading *readings, size_t count)
{
    struct peer *peer = context;
    if (peer->role == PEER_GATEWAY) {
        sharing_hear(peer, readings, count);
        return;
    }
    struct entity entity;
    bool is_resolved = false;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || readings[i].part != readings[i - 1].part)
            is_resolved = resolve(peer, readings[i].part, &entity);
        if (is_resolved)
            record_one(peer, entity, readings[i]);
    }
}

static struct peer_feed *create_feed(const struct peer *peer)
{
    struct peer_feed *feed = MEMORY_NEW(struct peer_feed);
    char *name = text_format("%s/%s", peer_role_names[peer->role], peer->name);
    feed->reporter = ontology_add_reporter(peer->broker->ontology, slice_of(name));
    free(name);
    return feed;
}

enum call_outcome entities_report(struct call *call, struct slice params, struct error *error)
{
    (void)error;
    struct broker *broker = call->broker;
    struct peer *peer = call->peer;
    bool is_reset = msgpack_get_flag(params, "reset");
    if (!peer->feed)
        peer->feed = create_feed(peer);
    if (is_reset)
        entities_withdraw(peer);
    ontology_hear(broker->ontology, peer->feed->reporter, clock_steady_ms());
    feed_reader_read(&peer->feed->reader, params, broker->options.config->schema,
                     (struct reading_sink){record, peer});
    if (peer->machine && is_reset)
        scheduler_host_changed(&broker->scheduler, peer->machine);
    return CALL_ANSWERED;
}

void entities_release(struct peer *peer)
{
    if (peer->feed)
        feed_reader_free(&peer->feed->reader);
    free(peer->feed);
    peer->feed = NULL;
}

/* Agents and gateways both speak of instances, and each withdraws only what it said itself. */
static void withdraw_from_instances(struct peer *peer)
{
    struct ontology *ontology = peer->broker->ontology;
    for (uint32_t row = 0; row < ontology_count(ontology, ENTITY_INSTANCE); row++)
        ontology_retract(ontology, peer->feed->reporter, (struct entity){ENTITY_INSTANCE, row});
    peer->feed->names_instances = false;
}

void entities_withdraw(struct peer *peer)
{
    struct ontology *ontology = peer->broker->ontology;
    if (peer->role == PEER_GATEWAY) {
        sharing_forget(peer);
        return;
    }
    if (peer->feed && peer->feed->names_instances)
        withdraw_from_instances(peer);
    size_t count;
    const uint32_t *rows = ontology_devices_of(ontology, peer->machine->entity, &count);
    for (size_t i = 0; i < count; i++)
        ontology_withdraw(ontology, (struct entity){ENTITY_DEVICE, rows[i]});
    ontology_withdraw(ontology, peer->machine->entity);
}
