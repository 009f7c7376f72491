#include "broker/sharing.h"

#include "base/array.h"
#include "net/feed.h"
#include "net/ticker.h"

enum {
    PERIOD_MS = 250
};

struct sharing {
    const struct ontology *ontology;
    struct ontology *told; /* what the gateway was last sent, on instances of the same rows */
    bool *from_agents;     /* by resource */
    struct feed feed;
    struct ticker *ticker;
};

static bool same(struct value a, struct value b)
{
    if (a.type != b.type || a.type == VALUE_UNKNOWN)
        return a.type == b.type;
    if (a.type == VALUE_STRING)
        return strcmp(a.string, b.string) == 0;
    return a.type == VALUE_NUMERIC ? a.number == b.number : a.boolean == b.boolean;
}

static void send_values(struct sharing *sharing, bool all)
{
    const struct ontology *ontology = sharing->ontology;
    const struct schema *schema = ontology_schema(ontology);
    ARRAY(struct reading) changes = {0};
    for (uint32_t row = 0; row < ontology_count(ontology, ENTITY_INSTANCE); row++) {
        struct entity instance = {ENTITY_INSTANCE, row};
        struct entity host;
        const char *name = ontology_name(ontology, instance);
        struct entity copy = ontology_add_instance(sharing->told, slice_of(name));
        bool stands = ontology_host_of(ontology, instance, &host);
        for (resource_id id = 0; id < schema_count(schema); id++) {
            const struct resource *resource = schema_resource(schema, id);
            if (resource->administered || /* the gateway reads those from the configuration */
                !(sharing->from_agents[id] || (stands && resource->kind != ENTITY_INSTANCE)))
                continue;
            struct value value = ontology_get(ontology, instance, id);
            if (all || !same(value, ontology_get(sharing->told, copy, id))) {
                ontology_report(sharing->told, copy, id, value, 0);
                ARRAY_PUSH(&changes, (struct reading){name, id, value});
            }
        }
    }
    feed_take(&sharing->feed, changes.items, changes.count);
    ARRAY_FREE(&changes);
}

static void send_changes(void *sharing)
{
    send_values(sharing, false);
}

/* Unknown values too, so the gateway need not act on the feed's reset. */
static void send_all(void *sharing)
{
    send_values(sharing, true);
}

struct sharing *sharing_create(uv_loop_t *loop, const struct ontology *ontology)
{
    const struct schema *schema = ontology_schema(ontology);
    struct sharing *sharing = MEMORY_NEW(struct sharing);
    *sharing = (struct sharing){
        .ontology = ontology,
        .told = ontology_create(schema),
        .from_agents = memory_zeroed(schema_count(schema), sizeof(bool)),
        .feed = {schema, send_all, sharing},
        .ticker = ticker_create(loop, send_changes, sharing),
    };
    return sharing;
}

void sharing_destroy(struct sharing *sharing)
{
    if (!sharing)
        return;
    ticker_destroy(sharing->ticker);
    ontology_destroy(sharing->told);
    free(sharing->from_agents);
    free(sharing);
}

void sharing_attach(struct sharing *sharing, struct rpc *gateway)
{
    feed_attach(&sharing->feed, gateway);
    if (ontology_count(sharing->ontology, ENTITY_INSTANCE))
        ticker_every(sharing->ticker, PERIOD_MS);
}

void sharing_detach(struct sharing *sharing, struct rpc *gateway)
{
    if (sharing->feed.rpc == gateway) {
        feed_attach(&sharing->feed, NULL);
        ticker_stop(sharing->ticker);
    }
}

struct rpc *sharing_gateway(const struct sharing *sharing)
{
    return sharing->feed.rpc;
}

void sharing_include(struct sharing *sharing, resource_id resource)
{
    sharing->from_agents[resource] = true;
}
