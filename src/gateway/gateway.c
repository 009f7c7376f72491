/* The control side. News from the engines gathers in the tally, and each beat turns it into one
 * snapshot for the workers and then one report for the sink. In that order: whatever a query shows,
 * routing already obeys. */
#include "gateway/gateway.h"

#include <unistd.h>

#include "gateway/tally.h"
#include "gateway/workers.h"
#include "sense/engine.h"

enum {
    BEAT_MS = 50,
};

struct watch {
    struct gateway *gateway;
    struct engine *engine;
    uint32_t row;
    uint32_t active_when_asked; /* as the scrape under way began */
    uint32_t active_at_scrape;  /* as the last one that gave values began */
    uint32_t active_reported;
};

struct gateway {
    struct gateway_options options;
    struct hub *hub;
    struct workers *workers;
    struct tally *tally;
    uv_timer_t timer;
    struct route_counts counts;
    bool outdated; /* the workers' snapshot */
    bool ready;
    size_t watch_count;
    struct watch watches[];
};

static void publish(struct gateway *gateway)
{
    struct route_fleet *fleet = route_fleet_create(tally_ontology(gateway->tally));
    struct hub_snapshot *snapshot = hub_snapshot_create(gateway->hub, fleet);
    ARRAY_EACH (route, &gateway->options.config->gateway.routes)
        route_fleet_add_route(fleet, route->name, route->resreq);
    for (uint32_t row = 0; row < gateway->watch_count; row++) {
        const struct watch *watch = &gateway->watches[row];
        const struct engine_status *status = engine_status(watch->engine);
        route_fleet_add_instance(fleet, &(struct route_instance){
                                            .row = row,
                                            .tried = status->tried,
                                            .healthy = status->healthy,
                                            .models = status->models,
                                            .model_count = status->model_count,
                                            .active_at_scrape = watch->active_at_scrape,
                                        });
        snapshot->instances[row] = (struct hub_instance){status->address, status->silent};
    }
    hub_publish(gateway->hub, snapshot);
    gateway->outdated = false;
}

static void report(struct gateway *gateway, bool all)
{
    if (gateway->outdated)
        publish(gateway);
    for (uint32_t row = 0; row < gateway->watch_count; row++) {
        uint32_t active = route_loads_active(gateway->hub->loads, row);
        if (active != gateway->watches[row].active_reported)
            tally_own(gateway->tally, row, gateway->counts.active_requests, value_number(active));
        gateway->watches[row].active_reported = active;
    }
    tally_report(gateway->tally, all, gateway->options.sink);
}

static void beat(uv_timer_t *timer)
{
    struct gateway *gateway = timer->data;
    bool all_tried = true;
    for (uint32_t row = 0; row < gateway->watch_count; row++) {
        struct engine *engine = gateway->watches[row].engine;
        if (atomic_exchange(&gateway->hub->suspects[row], false))
            engine_suspect(engine);
        all_tried &= engine_status(engine)->tried;
    }
    report(gateway, false);
    if (!gateway->watch_count)
        uv_timer_stop(timer);
    if (all_tried && !gateway->ready && gateway->workers) {
        gateway->ready = true;
        gateway->options.ready(gateway->options.sink.context);
    }
}

/* Health does not wait for the beat. */
static void status_changed(void *context)
{
    struct gateway *gateway = ((struct watch *)context)->gateway;
    gateway->outdated = true;
    uv_timer_start(&gateway->timer, beat, 0, BEAT_MS);
}

static void scrape_began(void *context)
{
    struct watch *watch = context;
    watch->active_when_asked = route_loads_active(watch->gateway->hub->loads, watch->row);
}

static void take(void *context, const struct reading *readings, size_t count)
{
    struct watch *watch = context;
    struct gateway *gateway = watch->gateway;
    for (size_t i = 0; i < count; i++) {
        resource_id id = readings[i].resource;
        tally_own(gateway->tally, watch->row, id, readings[i].value);
        if (id == gateway->counts.queue_depth || id == gateway->counts.running_requests)
            watch->active_at_scrape = watch->active_when_asked;
    }
    gateway->outdated = true;
}

struct gateway *gateway_start(uv_loop_t *loop, const struct gateway_options *options,
                              struct error *error)
{
    const struct config *config = options->config;
    size_t count = config->instances.count;
    struct gateway_limits limits = gateway_default_limits(count, options->threads);
    struct gateway *gateway = memory_zeroed(1, sizeof(*gateway) + count * sizeof(struct watch));
    gateway->options = *options;
    gateway->hub = hub_create(config, &limits);
    gateway->tally = tally_create(config->ontology);
    gateway->counts = route_counts_of(config->schema);
    gateway->watch_count = count;
    uv_timer_init(loop, &gateway->timer);
    gateway->timer.data = gateway;
    uv_timer_start(&gateway->timer, beat, 0, BEAT_MS);
    for (uint32_t row = 0; row < count; row++) {
        struct watch *watch = &gateway->watches[row];
        const struct config_instance *instance = &config->instances.items[row];
        *watch = (struct watch){.gateway = gateway, .row = row};
        watch->engine =
            engine_start(loop, instance->name, &instance->url, config->metrics,
                         (struct engine_listener){status_changed, scrape_began, take, watch});
        tally_own(gateway->tally, row, gateway->counts.active_requests, value_number(0));
    }
    publish(gateway);
    gateway->workers = workers_start(gateway->hub, options->listener, options->threads, error);
    if (gateway->workers)
        return gateway;
    error_fill_prefix(error, "gateway");
    gateway_stop(gateway);
    return NULL;
}

static void closed(uv_handle_t *timer)
{
    struct gateway *gateway = timer->data;
    tally_destroy(gateway->tally);
    hub_destroy(gateway->hub);
    free(gateway);
}

void gateway_stop(struct gateway *gateway)
{
    if (!gateway)
        return;
    workers_stop(gateway->workers);
    gateway->workers = NULL;
    close(gateway->options.listener);
    for (size_t row = 0; row < gateway->watch_count; row++)
        engine_stop(gateway->watches[row].engine);
    uv_close((uv_handle_t *)&gateway->timer, closed);
}

void gateway_replay(struct gateway *gateway)
{
    report(gateway, true);
}

void gateway_learn(struct gateway *gateway, const struct reading *readings, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tally_learn(gateway->tally, &readings[i]);
    gateway->outdated |= count > 0;
}
