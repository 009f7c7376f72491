/* How one configuration gives way to the next in a running gateway.
 *
 * The broker may lead it through a change, as broker/apply.h draws. A gateway that has joined also
 * catches up by itself, whenever the leader's digest is not its own and no such change is under
 * way: it fetches the bundle, prepares it and commits. It belongs to the control loop. */
#pragma once

#include "client/uplink.h"
#include "config/source.h"
#include "gateway/gateway.h"

/* What these point at must outlive the succession. */
struct succession_options {
    struct gateway *gateway;
    const struct config *first;
    struct config_source source; /* for a gateway that has joined, it reads bundles */
    struct uplink_origin origin;
    struct rpc *(*rpc_of)(void *context); /* NULL while the broker is away */
    void (*switched)(void *context);
    void *context;
};

struct succession *succession_create(uv_loop_t *loop, const struct succession_options *options);

/* Precondition: the connection is closed. */
void succession_destroy(struct succession *self);

/* False if the method is none of its own. */
bool succession_serve(struct succession *self, struct rpc_stream *stream, struct slice method,
                      struct slice params);

void succession_note_connected(struct succession *self);
void succession_note_digest(struct succession *self, int64_t digest);

/* For the gateway's `prepared`. */
void succession_note_prepared(struct succession *self);
