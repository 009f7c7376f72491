/* A broker's connection to the leading broker of a peer cluster, made again whenever it is lost.
 * Calls go only outward; the peer has a crossing of its own. */
#pragma once

#include "auth/passport.h"
#include "federate/settings.h"
#include "net/rpc.h"

#define CROSSING_ROLE "cluster"

/* What these point at must outlive the crossing. */
struct crossing_options {
    const char *own_name;
    const struct passport *passport;
    const struct peer_settings *peer;
    void (*opened)(void *context);
    /* After every stream has ended, or when a try has failed. Never from crossing_destroy(). */
    void (*failed)(void *context, const struct error *why);
    void *context;
};

struct crossing *crossing_create(uv_loop_t *loop, const struct crossing_options *options);
void crossing_destroy(struct crossing *crossing);

/* Due each second. It dials if need be, and gives up a connection that has fallen silent, so its
 * owner must make a call as often. */
void crossing_tick(struct crossing *crossing);

/* NULL unless a leader has greeted. */
struct rpc *crossing_rpc(const struct crossing *crossing);
