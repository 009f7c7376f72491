/* The instances at one moment: what they serve, which are healthy, and their values. A fleet is
 * built by one thread and then never changes, so any thread may read it. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "base/map.h"
#include "ontology/resreq.h"
#include "route/router.h"
#include "route/settings.h"

/* The built-in resources that routing reads. */
struct route_ids {
    resource_id active_requests, queue_depth, running_requests, kv_cache_usage_pct, gpu_util;
    resource_id lora_max, lora_running, lora_waiting;
    resource_id prefill_speed, kv_cache_tokens, server_started_at;
    resource_id steps_total, prompt_tokens_total, output_tokens_total;
    resource_id scores[3]; /* of the standard classes, in their order */
    resource_id input_price, output_price, context_tokens;
};

struct route_ids route_ids_of(const struct schema *schema);

struct router_news route_news_of(const struct ontology *ontology, const struct route_ids *ids,
                                 uint32_t row, bool healthy);

/* What an instance's own values add to the cost of any request. */
struct route_burden {
    float queue_bytes; /* of prefill */
    float foreign;     /* requests that came by another way */
    float displacing;  /* the chance that one more pushes another out of its KV cache */
};

/* What other gateways have on an instance, as of the last news. Zeroed, there are none. */
struct route_elsewhere {
    uint32_t gateways; /* how many there are; the same for every instance */
    uint32_t active;
    uint32_t queued_bytes; /* of prefill */
    uint32_t own_at_news;  /* this gateway's count then */
    uint32_t echoes;       /* how many of them are taken to choose as it has since */
};

/* A service whose instances tutti starts as they are needed. */
struct route_pool {
    uint32_t row; /* of its stand-in, which has the values that a new instance would */
    const char *name;
    const char *model;   /* its name for clients; NULL if another has that */
    const char *refusal; /* a phrase that follows the name, if no request is to wait for it */
    bool is_private;     /* it serves only that name */
    enum route_role role;
    int64_t objective_ms;
    const char *sole_consumer; /* or NULL */
    bool is_doubtful;          /* that it can start one */
    size_t ready;              /* these three are the fleet's to set */
    float grade;
    uint16_t kin;
};

/* The consumer is NULL for a gateway without keys, which has only one. */
static inline bool route_pool_serves(const struct route_pool *pool, const char *consumer)
{
    return !pool->sole_consumer || !consumer || strcmp(pool->sole_consumer, consumer) == 0;
}

/* A healthy instance that could take a request for some name. */
struct route_member {
    uint32_t row;
    uint32_t active_at_scrape; /* the gateways' requests that its own counts show */
    uint32_t max_requests;
    float waiting; /* these three as it last said them, or NaN */
    float running;
    float kv_usage_pct;
    struct route_burden burden;
    float grade; /* these two under the model `auto`; see route/tier.h */
    uint16_t kin;
    bool is_saturated;  /* by those values alone */
    bool is_adapter;    /* the name is not its base model's */
    bool is_tracked;    /* it publishes KV events */
    bool is_peer;       /* see route/peers.h */
    const char *rename; /* the model to ask it for, if that is not the client's name; else NULL */
    const struct route_model *prefillers; /* of that model, if its role is decode; else NULL */
    const struct route_pool *pool;        /* or NULL */
};

/* A name that clients may ask for. It stays known while all who serve it are down. */
struct route_model {
    const char *name;
    const struct resreq *resreq;        /* of a route, else NULL */
    ARRAY(struct route_member) members; /* none has the role prefill */
    struct route_model *prefillers;     /* those that have, for the engines' model of this name */
    bool is_tracked;                    /* some instance of either kind is */
    bool has_peers;                     /* some peer lists it */
    bool is_local;                      /* some instance here does, or it is a route or a service */
    ARRAY(struct route_pool *) pools;   /* that could start an instance for it */
};

/* Apart from the members, so that a lone gateway's choice reads no more memory for it. */
struct route_shared {
    struct route_elsewhere elsewhere;
    uint64_t name_hash;
};

struct route_fleet {
    struct ontology *ontology;
    ARRAY(struct route_model *) models; /* routes, then models in order of discovery */
    struct map by_name;
    struct arena arena;
    size_t route_count;
    struct route_model tiered; /* the model `auto`, which has no name unless there is one */
    bool lists_tiered;
    double top_prices[2]; /* of the dearest instance's input and output; NaN if it has none */
    size_t instance_count;
    size_t answered; /* instances that are up, or whose models are remembered */
    size_t untried;
    bool is_tracked;                   /* some instance is */
    bool has_sole_consumer;            /* some pool has */
    uint32_t neighbours;               /* how many other gateways there are */
    ARRAY(struct route_shared) shared; /* by row, if there are any */
    const struct route_settings *settings;
    struct route_ids ids;
};

struct route_instance {
    uint32_t row;
    bool tried;
    bool healthy;
    char *const *models;
    size_t model_count;
    uint32_t active_at_scrape; /* the gateway's own count when its values were read */
    uint32_t max_requests;     /* 0 for no cap */
    enum route_role role;
    bool is_tracked;
    bool is_peer;
    struct route_elsewhere elsewhere;
    struct route_pool *pool; /* or NULL */
};

/* Clones the ontology, and borrows the settings. */
struct route_fleet *route_fleet_create(const struct ontology *ontology,
                                       const struct route_settings *settings);
void route_fleet_destroy(struct route_fleet *fleet);

/* Add every route, then the pools, then the instances in order of row. A route
 * hides a model of its name. The resReq and a pool's strings are borrowed; names are copied. */
void route_fleet_add_route(struct route_fleet *fleet, const char *name,
                           const struct resreq *resreq);
struct route_pool *route_fleet_add_pool(struct route_fleet *fleet, const struct route_pool *pool,
                                        const char *const *models, size_t model_count);
void route_fleet_add_instance(struct route_fleet *fleet, const struct route_instance *instance);

/* Before any pool: has `auto` listed, and open to instances that have no score. */
void route_fleet_state_tiers(struct route_fleet *fleet);

/* For pools with roles, where the settings have none. */
void route_fleet_use_handshake(struct route_fleet *fleet, enum route_handshake handshake);

/* NaN if it is unknown. */
double route_fleet_number(const struct route_fleet *fleet, uint32_t row, resource_id resource);

/* Fails with ERROR_NOT_FOUND, or with ERROR_UNAVAILABLE if it is too early to tell. */
const struct route_model *route_fleet_find(const struct route_fleet *fleet, struct slice name,
                                           struct error *error);
