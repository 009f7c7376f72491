/* An agent's or gateway's connection to the broker, made again whenever it is lost. It carries the
 * role's readings, and refuses a broker whose epoch is older than one that it has seen. */
#pragma once

#include "net/feed.h"

struct uplink_options {
    const char *state_dir; /* these three must outlive the uplink */
    const char *role;
    const char *name;
    struct feed *feed;
    /* After the feed has been replayed on a new connection. */
    void (*connected)(void *context, struct rpc *rpc);
    void (*called)(void *context, struct rpc_stream *stream, struct slice method,
                   struct slice params);
    void *context;
};

struct uplink *uplink_start(uv_loop_t *loop, const struct uplink_options *options);
void uplink_stop(struct uplink *uplink);

/* NULL while the broker is away. */
struct rpc *uplink_rpc(const struct uplink *uplink);
