/* Instances a, b and c, which serve "m" unless a test says otherwise before it chooses. */
#pragma once

#include "unit.h"

#include "route/choose.h"
#include "route/resreq_cache.h"

enum {
    RIG_ROWS = 3,
    RIG_MOST_CLAIMS = 256,
};

struct rig {
    struct schema *schema;
    struct ontology *ontology;
    struct route_instance instances[RIG_ROWS];
    struct route_settings settings;
    struct resreq *route;
    struct route_fleet *fleet;
    struct router *router;
    struct route_resreq_cache cache;
    struct route_tried tried;
    struct route_prompt prompt;
    struct route_ballot ballot;
    struct route_request request;
    struct router_claim claims[RIG_MOST_CLAIMS]; /* in order of choice */
    size_t claim_count;
    const struct route_member *last;
    struct buffer trace;
    struct error error;
};

static inline int set_up(void **state)
{
    static char *const models[] = {"m"};
    struct rig *rig = *state = MEMORY_NEW(struct rig);
    rig->schema = schema_create();
    rig->ontology = ontology_create(rig->schema);
    rig->settings = route_settings_default();
    rig->settings.policy = ROUTE_LEAST_REQUESTS;
    rig->router = router_create(RIG_ROWS);
    rig->request =
        (struct route_request){.tried = &rig->tried, .prompt = &rig->prompt, .now_us = 1000000};
    router_grow(rig->router, RIG_ROWS);
    for (uint32_t row = 0; row < RIG_ROWS; row++) {
        ontology_add_instance(rig->ontology, (struct slice){&"abc"[row], 1});
        rig->instances[row] = (struct route_instance){row, true, true, models, 1};
    }
    return 0;
}

static inline int tear_down(void **state)
{
    struct rig *rig = *state;
    route_resreq_cache_free(&rig->cache);
    route_tried_clear(&rig->tried);
    route_ballot_free(&rig->ballot);
    route_fleet_destroy(rig->fleet);
    router_destroy(rig->router);
    resreq_destroy(rig->route);
    ontology_destroy(rig->ontology);
    schema_destroy(rig->schema);
    ARRAY_FREE(&rig->settings.resource_weights);
    buffer_free(&rig->trace);
    free(rig);
    return 0;
}

#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static inline void set(struct rig *rig, const char *name, double a, double b, double c)
{
    double values[] = {a, b, c};
    for (uint32_t row = 0; row < RIG_ROWS; row++)
        ontology_pin(rig->ontology, (struct entity){ENTITY_INSTANCE, row},
                     schema_builtin(rig->schema, name), value_number(values[row]));
}

/* Who is chosen by each of `count` requests that all stay open: "-" for nobody, and "w" for a
 * request that would wait. */
static inline const char *choose(struct rig *rig, const char *model, const char *resreq, int count)
{
    struct route_request *request = &rig->request;
    route_fleet_destroy(rig->fleet);
    request->fleet = rig->fleet = route_fleet_create(rig->ontology, &rig->settings);
    if (rig->route)
        route_fleet_add_route(rig->fleet, "coder", rig->route);
    for (size_t row = 0; row < RIG_ROWS; row++)
        route_fleet_add_instance(rig->fleet, &rig->instances[row]);
    request->model = route_fleet_find(rig->fleet, slice_of(model), &rig->error);
    request->resreq =
        resreq ? route_resreq_cache_get(&rig->cache, slice_of(resreq), rig->ontology, &rig->error)
               : NULL;
    rig->trace.size = 0;
    while (request->model && count--) {
        assert_true(rig->claim_count < RIG_MOST_CLAIMS);
        rig->last =
            route_choose(rig->router, request, &rig->ballot, &rig->claims[rig->claim_count]);
        rig->claim_count += rig->last != NULL;
        if (!rig->last)
            route_explain_failure(request, &rig->ballot, &rig->error);
        buffer_printf(&rig->trace, "%c",
                      rig->last                  ? 'a' + (int)rig->last->row
                      : rig->ballot.is_saturated ? 'w'
                                                 : '-');
    }
    return buffer_text(&rig->trace);
}

/* Ends the oldest `count` of the requests that are open on a row. */
static inline void release(struct rig *rig, uint32_t row, size_t count, enum health_outcome outcome)
{
    for (size_t i = 0; i < rig->claim_count && count; i++) {
        if (rig->claims[i].is_held && rig->claims[i].row == row) {
            router_release(rig->router, &rig->claims[i], outcome, rig->request.now_us);
            count--;
        }
    }
}
