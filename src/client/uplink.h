/* An agent's or gateway's way to the leading broker. It carries the role's readings.
 *
 * It holds a connection to every broker, made again whenever it is lost, so that a change of leader
 * takes no handshake. A broker that comes to lead calls UPLINK_LEAD_METHOD on each:
 *
 *     {epoch, brokers: "ADDRESS,...", config: the digest of the role's bundle}
 *
 * and again when any of that changes. The uplink follows the highest epoch that it has heard. A
 * standby calls it with `brokers` alone. */
#pragma once

#include "client/badge.h"
#include "net/feed.h"

#define UPLINK_LEAD_METHOD "broker.lead"

/* Where a role stands. What these point at must outlive it. */
struct uplink_origin {
    const char *state_dir;
    struct badge *badge; /* NULL for a role in the broker's own process, which has no more here */
    int64_t config_digest;
    /* Asks, from any thread, for the role to be started again with the leader's configuration. */
    void (*restart)(void *context);
    void *context;
};

struct uplink_options {
    struct uplink_origin origin;
    const char *role; /* these two must outlive the uplink */
    const char *name;
    struct feed *feed;
    /* After the feed has been replayed to a new leader. */
    void (*connected)(void *context, struct rpc *rpc);
    void (*called)(void *context, struct rpc_stream *stream, struct slice method,
                   struct slice params);
    /* May be NULL. The leader has answered what was sent at that time on the steady clock. */
    void (*answered)(void *context, int64_t sent_at_ms);
    void *context;
    /* For a role that can change its configuration as it runs. It is told the digest of the
     * leader's each time that is heard. If this is NULL, one that differs restarts the role. */
    void (*told_digest)(void *context, int64_t digest);
};

struct uplink *uplink_start(uv_loop_t *loop, const struct uplink_options *options);
void uplink_stop(struct uplink *uplink);

/* NULL while there is no leader. */
struct rpc *uplink_rpc(const struct uplink *uplink);
