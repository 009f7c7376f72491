#include "broker/entities.h"

#include "broker/peer.h"
#include "broker/sharing.h"
#include "net/feed.h"
#include "ontology/listing.h"
#include "os/clock.h"

/* The configuration may give values to a whole range of hosts, of which few have joined. */
static bool has_joined(const struct broker *broker, struct entity entity)
{
    if (entity.kind == ENTITY_INSTANCE)
        return true;
    struct entity host = entity;
    if (entity.kind == ENTITY_DEVICE)
        ontology_host_of(broker->ontology, entity, &host);
    const struct machine *machine = fleet_machine(&broker->scheduler.fleet, host.row);
    return machine && machine->boot_id;
}

static enum call_outcome list(struct call *call, enum entity_kind kind, struct slice params,
                              struct error *error)
{
    const struct ontology *ontology = call->broker->ontology;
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

enum call_outcome entities_list_hosts(struct call *call, struct slice params, struct error *error)
{
    return list(call, ENTITY_HOST, params, error);
}

enum call_outcome entities_list_devices(struct call *call, struct slice params, struct error *error)
{
    return list(call, ENTITY_DEVICE, params, error);
}

enum call_outcome entities_list_instances(struct call *call, struct slice params,
                                          struct error *error)
{
    return list(call, ENTITY_INSTANCE, params, error);
}

enum call_outcome entities_list_schema(struct call *call, struct slice params, struct error *error)
{
    (void)params;
    (void)error;
    listing_put_schema(&call->items, call->broker->options.config->schema);
    return CALL_ANSWERED;
}

/* What a peer means by a part. An agent speaks for its host, that host's devices, and the instances
 * that stand on it, or under `up` on no host; a gateway only for instances. */
static bool resolve(const struct peer *peer, const struct reading *reading, struct entity *entity)
{
    struct ontology *ontology = peer->broker->ontology;
    struct slice part = slice_of(reading->part);
    struct entity base;
    if (reading->part && ontology_find(ontology, ENTITY_INSTANCE, part, entity))
        return !peer->machine ||
               (ontology_host_of(ontology, *entity, &base) ? base.row == peer->machine->entity.row
                                                           : peer->local);
    if (!peer->machine)
        return false;
    *entity = reading->part ? ontology_add_device(ontology, peer->machine->entity, part)
                            : peer->machine->entity;
    return true;
}

/* Whether the peer has reported that value of an instance. Agents and gateways both speak of
 * instances, and each must withdraw only what it said itself. */
static bool *mark_of(struct peer *peer, uint32_t row, resource_id resource)
{
    const struct ontology *ontology = peer->broker->ontology;
    size_t resources = schema_count(ontology_schema(ontology));
    while (peer->instance_marks.count < (row + 1) * resources)
        ARRAY_PUSH(&peer->instance_marks, false);
    return &peer->instance_marks.items[row * resources + resource];
}

static void record(void *context, const struct reading *readings, size_t count)
{
    struct peer *peer = context;
    int64_t now_ms = clock_steady_ms();
    for (size_t i = 0; i < count; i++) {
        const struct reading *reading = &readings[i];
        struct entity entity;
        if (!resolve(peer, reading, &entity) ||
            !ontology_report(peer->broker->ontology, entity, reading->resource, reading->value,
                             now_ms))
            continue;
        if (entity.kind != ENTITY_INSTANCE) {
            scheduler_value_changed(&peer->broker->scheduler, peer->machine, reading->resource);
            continue;
        }
        *mark_of(peer, entity.row, reading->resource) = reading->value.type != VALUE_UNKNOWN;
        if (peer->machine)
            sharing_include(peer->broker->sharing, reading->resource);
    }
}

enum call_outcome entities_report(struct call *call, struct slice params, struct error *error)
{
    (void)error;
    if (msgpack_get_flag(params, "reset"))
        entities_withdraw(call->peer);
    feed_read(params, call->broker->options.config->schema,
              (struct reading_sink){record, call->peer});
    if (call->peer->machine && msgpack_get_flag(params, "reset"))
        scheduler_host_changed(&call->broker->scheduler, call->peer->machine);
    return CALL_ANSWERED;
}

static void withdraw_from_instances(struct peer *peer)
{
    struct ontology *ontology = peer->broker->ontology;
    for (uint32_t row = 0; row < ontology_count(ontology, ENTITY_INSTANCE); row++) {
        for (resource_id id = 0; id < schema_count(ontology_schema(ontology)); id++) {
            if (*mark_of(peer, row, id))
                ontology_report(ontology, (struct entity){ENTITY_INSTANCE, row}, id,
                                value_unknown(), 0);
        }
    }
    ARRAY_FREE(&peer->instance_marks);
}

void entities_withdraw(struct peer *peer)
{
    struct ontology *ontology = peer->broker->ontology;
    if (peer->instance_marks.count)
        withdraw_from_instances(peer);
    if (!peer->machine)
        return;
    size_t count;
    const uint32_t *rows = ontology_devices_of(ontology, peer->machine->entity, &count);
    for (size_t i = 0; i < count; i++)
        ontology_withdraw(ontology, (struct entity){ENTITY_DEVICE, rows[i]});
    ontology_withdraw(ontology, peer->machine->entity);
}
