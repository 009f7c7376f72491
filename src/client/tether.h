/* A connection to one broker, made again whenever it is lost. */
#pragma once

#include "client/badge.h"
#include "net/rpc.h"

struct tether;

/* What these point at must outlive the tether. */
struct tether_options {
    const char *state_dir; /* of a local broker, used unless there is a badge */
    struct badge *badge;
    const char *role;
    const char *name;
    /* Whether another tether has reached the broker that goes by this name. */
    bool (*is_held)(void *context, const struct tether *asker, const char *broker);
    void (*called)(void *context, struct tether *tether, struct rpc_stream *stream,
                   struct slice method, struct slice params);
    void (*closed)(void *context, struct tether *tether);
    void *context;
};

struct tether {
    struct rpc *rpc; /* NULL while there is no connection */
    char *broker;    /* its own name for itself, once it has greeted */
    bool is_greeted; /* on this connection */
    struct url address;
    /* The rest is private. */
    struct tether_options options;
    uv_loop_t *loop;
    struct dialer *dialer;
    struct ticker *retry; /* NULL once stopping */
    int64_t retry_ms;
    char *complaint; /* the last that was logged */
};

/* `address` is NULL for a local broker. */
struct tether *tether_create(uv_loop_t *loop, const struct url *address,
                             const struct tether_options *options);
void tether_destroy(struct tether *tether);

/* Says that the broker has accepted us, so the next loss is news and is retried at once. */
void tether_note_success(struct tether *tether);
