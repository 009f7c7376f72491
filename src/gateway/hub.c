#include "gateway/hub.h"

#include <openssl/sha.h>

static struct slice digest_of(struct slice secret, unsigned char room[SHA256_DIGEST_LENGTH])
{
    bool done = SHA256((const unsigned char *)secret.data, secret.size, room) != NULL;
    return (struct slice){(const char *)room, done ? SHA256_DIGEST_LENGTH : 0};
}

static enum route_policy policy_of(enum config_policy policy)
{
    switch (policy) {
    case CONFIG_POLICY_ROUND_ROBIN:
        return ROUTE_ROUND_ROBIN;
    case CONFIG_POLICY_LEAST_REQUESTS:
        break;
    }
    return ROUTE_LEAST_REQUESTS;
}

struct hub *hub_create(const struct config *config, const struct gateway_limits *limits)
{
    struct hub *hub = MEMORY_NEW(struct hub);
    hub->config = config;
    hub->limits = *limits;
    hub->policy = policy_of(config->gateway.policy);
    hub->loads = route_loads_create((uint32_t)config->instances.count);
    hub->suspects = memory_zeroed(config->instances.count, sizeof(*hub->suspects));
    pthread_mutex_init(&hub->lock, NULL);
    ARRAY_EACH (key, &config->gateway.keys) {
        unsigned char *room = arena_alloc(&hub->arena, SHA256_DIGEST_LENGTH, 1);
        map_put(&hub->keys, digest_of(slice_of(key->secret), room), key);
    }
    return hub;
}

void hub_destroy(struct hub *hub)
{
    if (!hub)
        return;
    hub_snapshot_drop(hub->latest);
    pthread_mutex_destroy(&hub->lock);
    map_free(&hub->keys);
    arena_free(&hub->arena);
    free(hub->suspects);
    free(hub->loads);
    free(hub);
}

struct hub_snapshot *hub_snapshot_create(const struct hub *hub, struct route_fleet *fleet)
{
    size_t instances = hub->config->instances.count * sizeof(struct hub_instance);
    struct hub_snapshot *snapshot = memory_zeroed(1, sizeof(*snapshot) + instances);
    snapshot->fleet = fleet;
    return snapshot;
}

void hub_snapshot_drop(struct hub_snapshot *snapshot)
{
    if (snapshot && shared_drop(&snapshot->shared)) {
        route_fleet_destroy(snapshot->fleet);
        free(snapshot);
    }
}

void hub_publish(struct hub *hub, struct hub_snapshot *snapshot)
{
    pthread_mutex_lock(&hub->lock);
    struct hub_snapshot *old = atomic_exchange(&hub->latest, snapshot);
    pthread_mutex_unlock(&hub->lock);
    hub_snapshot_drop(old);
}

void hub_refresh(struct hub *hub, struct hub_snapshot **held)
{
    struct hub_snapshot *old = *held;
    if (old == atomic_load_explicit(&hub->latest, memory_order_relaxed))
        return;
    pthread_mutex_lock(&hub->lock);
    *held = hub->latest;
    shared_hold(&(*held)->shared);
    pthread_mutex_unlock(&hub->lock);
    hub_snapshot_drop(old);
}

const struct config_key *hub_find_key(const struct hub *hub, struct slice secret)
{
    if (!secret.size)
        return NULL;
    unsigned char room[SHA256_DIGEST_LENGTH];
    struct slice digest = digest_of(secret, room);
    return digest.size ? map_get(&hub->keys, digest) : NULL;
}

bool hub_charge(struct hub *hub, size_t *charged, size_t wanted)
{
    if (wanted == *charged)
        return true;
    size_t total = atomic_load_explicit(&hub->buffered_bytes, memory_order_relaxed);
    do {
        if (total - *charged + wanted > hub->limits.buffered_bytes)
            return false;
    } while (
        !atomic_compare_exchange_weak(&hub->buffered_bytes, &total, total - *charged + wanted));
    *charged = wanted;
    return true;
}
