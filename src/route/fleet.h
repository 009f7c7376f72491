/* The instances at one moment: what they serve, which are healthy, and their values. A fleet is
 * built by one thread and then never changes, so any thread may read it. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "base/map.h"
#include "ontology/resreq.h"

/* The resources that routing corrects by what the gateway has sent. */
struct route_counts {
    resource_id active_requests;
    resource_id queue_depth;
    resource_id running_requests;
};

struct route_counts route_counts_of(const struct schema *schema);

/* A healthy instance that could take a request for some name. */
struct route_member {
    uint32_t row;
    uint32_t active_at_scrape;
    const char *rename; /* the model to ask it for, if that is not the client's name; else NULL */
};

/* A name that clients may ask for. It stays known while all who serve it are down. */
struct route_model {
    const char *name;
    const struct resreq *resreq; /* of a route, else NULL */
    ARRAY(struct route_member) members;
};

struct route_fleet {
    struct ontology *ontology;
    ARRAY(struct route_model *) models; /* routes, then models in order of discovery */
    struct map by_name;
    struct arena arena;
    size_t route_count;
    size_t answered; /* instances that are up, or whose models are remembered */
    size_t untried;
    struct route_counts counts;
};

struct route_instance {
    uint32_t row;
    bool tried;
    bool healthy;
    char *const *models;
    size_t model_count;
    uint32_t active_at_scrape; /* its count in route_loads when its values were asked for */
};

/* Clones the ontology. */
struct route_fleet *route_fleet_create(const struct ontology *ontology);
void route_fleet_destroy(struct route_fleet *fleet);

/* Add every route before any instance. A route hides a model of its name. The resReq is borrowed;
 * names are copied. */
void route_fleet_add_route(struct route_fleet *fleet, const char *name,
                           const struct resreq *resreq);
void route_fleet_add_instance(struct route_fleet *fleet, const struct route_instance *instance);

/* Fails with ERROR_NOT_FOUND, or with ERROR_UNAVAILABLE if it is too early to tell. */
const struct route_model *route_fleet_find(const struct route_fleet *fleet, struct slice name,
                                           struct error *error);
