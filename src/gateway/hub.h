/* All that the gateway's threads share. What is not atomic never changes once workers have started,
 * and a request takes no lock unless it is the first to meet a new snapshot. */
#pragma once

#include <pthread.h>
#include <sys/socket.h>

#include "config/config.h"
#include "gateway/limits.h"
#include "ontology/shared.h"
#include "route/choose.h"

struct hub_instance {
    struct sockaddr_storage address;
    bool silent; /* see engine_status */
};

struct hub_snapshot {
    struct shared shared;
    struct route_fleet *fleet;
    struct hub_instance instances[]; /* by row */
};

struct hub {
    const struct config *config;
    struct gateway_limits limits;
    enum route_policy policy;
    struct map keys; /* from the SHA-256 of a secret to its config_key */
    struct arena arena;
    struct route_loads *loads;
    atomic_bool *suspects; /* by row: a request could not reach the instance */
    atomic_size_t buffered_bytes;
    pthread_mutex_t lock; /* for replacing `latest`, or becoming its holder */
    struct hub_snapshot *_Atomic latest;
};

/* Publish a snapshot before any worker starts. */
struct hub *hub_create(const struct config *config, const struct gateway_limits *limits);
void hub_destroy(struct hub *hub);

/* Takes the fleet. The caller fills in the instances, then publishes. */
struct hub_snapshot *hub_snapshot_create(const struct hub *hub, struct route_fleet *fleet);
void hub_publish(struct hub *hub, struct hub_snapshot *snapshot);

/* Exchanges *held, which may be NULL, for the latest snapshot. */
void hub_refresh(struct hub *hub, struct hub_snapshot **held);
void hub_snapshot_drop(struct hub_snapshot *snapshot);

/* NULL if it is no key of ours. The time taken tells nothing about any secret. */
const struct config_key *hub_find_key(const struct hub *hub, struct slice secret);

/* Changes what one holder has of the budget for buffered requests. False, with nothing changed, if
 * there is not enough left. */
bool hub_charge(struct hub *hub, size_t *charged, size_t wanted);
