#include "gateway/portrait.h"

#include "route/tier.h"

static bool is_public(const struct config_instance *instance)
{
    return !instance->service || instance->service->is_public;
}

/* So that a user's own service cannot draw off requests that are meant for the site's. */
static void gather_public_names(const struct config *config, const struct cast *cast,
                                const struct watch_list *watches, struct map *names)
{
    map_put(names, SLICE(ROUTE_TIERED_MODEL), names);
    ARRAY_EACH (route, &config->gateway.routes)
        map_put(names, slice_of(route->name), names);
    ARRAY_EACH (service, &cast->services) {
        for (size_t i = 0; (*service)->is_public && i < (*service)->models.count; i++)
            map_put(names, slice_of((*service)->models.items[i]), names);
    }
    ARRAY_EACH (watched, &watches->rows) {
        const struct engine_status *status =
            *watched && is_public((*watched)->config) ? engine_status((*watched)->engine) : NULL;
        for (size_t i = 0; status && i < status->model_count; i++)
            map_put(names, slice_of(status->models[i]), names);
    }
}

/* Fills a map from the services' names. */
static void add_pools(struct route_fleet *fleet, const struct config *config,
                      const struct cast *cast, const struct watch_list *watches, struct map *pools)
{
    struct map taken = {0};
    ARRAY_EACH (each, &cast->services) {
        const struct cast_service *service = *each;
        const char *model = service->models.items[0];
        struct entity stand_in;
        ontology_find(fleet->ontology, ENTITY_INSTANCE, slice_of(service->stand_in), &stand_in);
        if (!service->is_public && !taken.count)
            gather_public_names(config, cast, watches, &taken);
        if (service->role != ROUTE_ROLE_BOTH)
            route_fleet_use_handshake(fleet, service->handshake);
        struct route_pool pool = {stand_in.row,
                                  service->name,
                                  service->is_public || !map_get(&taken, slice_of(model)) ? model
                                                                                          : NULL,
                                  service->refusal,
                                  !service->is_public,
                                  service->role,
                                  service->objective_ms,
                                  service->sole_consumer,
                                  service->is_doubtful};
        map_put(pools, slice_of(service->name),
                route_fleet_add_pool(fleet, &pool, service->models.items, service->models.count));
    }
    map_free(&taken);
}

static void tell_stash(struct stash *stash, const struct cast *cast, uint32_t row,
                       const struct watched *watched)
{
    struct stash_instance instance = {row};
    if (watched && watched->config->weights)
        instance = (struct stash_instance){row,
                                           watched->generation,
                                           engine_status(watched->engine)->slots,
                                           route_hash(0, slice_of(watched->config->weights)),
                                           cast->seat,
                                           cast->seats};
    if (!watched || watched->config->service)
        stash_restate(stash, &instance);
}

struct hub_snapshot *portrait_take(struct setup *setup, struct cast *cast,
                                   const struct watch_list *watches,
                                   const struct neighbours *neighbours)
{
    const struct config *config = setup->config;
    uint32_t count = (uint32_t)watches->rows.count;
    struct route_fleet *fleet =
        route_fleet_create(tally_ontology(watches->tally), &config->gateway.routing);
    struct hub_snapshot *snapshot = hub_snapshot_create(setup, cast, fleet, count);
    struct map pools = {0};
    ARRAY_EACH (route, &config->gateway.routes)
        route_fleet_add_route(fleet, route->name, route->resreq);
    if (config->gateway.tiers.is_stated)
        route_fleet_state_tiers(fleet);
    add_pools(fleet, config, cast, watches, &pools);
    for (uint32_t row = 0; row < count; row++) {
        const struct watched *watched = watches->rows.items[row];
        tell_stash(neighbours->hub->stash, cast, row, watched);
        if (!watched)
            continue;
        const struct config_instance *instance = watched->config;
        const struct engine_status *status = engine_status(watched->engine);
        route_fleet_add_instance(
            fleet,
            &(struct route_instance){
                .row = row,
                .tried = status->tried,
                .healthy = status->healthy && !instance->is_draining,
                .models = status->models,
                .model_count = status->model_count,
                .active_at_scrape = watched->active_at_scrape,
                .max_requests = watches_cap_of(watched, config),
                .role = instance->role,
                .is_tracked = instance->kv_events_address != NULL,
                .is_peer = instance->is_peer,
                .elsewhere = neighbours_on(neighbours, row),
                .pool =
                    instance->service ? map_get(&pools, slice_of(instance->service->name)) : NULL,
            });
        snapshot->instances[row] =
            (struct hub_instance){instance, watched->generation, status->silent, status->address};
    }
    ARRAY_EACH (left, &watches->leaving)
        snapshot->instances[(*left)->row].silent = engine_status((*left)->engine)->silent;
    map_free(&pools);
    if (fleet->tiered.name) {
        route_tier_grade(fleet);
        setup_make_classifier(setup);
    }
    return snapshot;
}
