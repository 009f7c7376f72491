/* Connections to instances, and each worker's pool of the idle ones. */
#pragma once

#include "gateway/conduit.h"
#include "gateway/desk.h"

struct upstream {
    struct conduit conduit; /* a new one is connected once it has taken some bytes */
    struct list pooled;
    struct desk_deadline deadline;
    uint32_t row;
    uint32_t generation; /* of the instance, when the connection was made */
    bool reused;
};

/* The most recently used idle connection, which is the least likely to be stale; or NULL. */
struct upstream *upstream_reuse(struct desk *desk, uint32_t row, struct list *turn);

/* Starts to connect. Sets errno when it fails. */
struct upstream *upstream_connect(struct desk *desk, uint32_t row, struct list *turn);

/* Pools a connection whose last reply was read to its end. */
void upstream_pool(struct desk *desk, struct upstream *upstream);

/* For a pooled connection that has become readable: closes it, unless that was only TLS's own talk.
 */
void upstream_check_idle(struct desk *desk, struct upstream *upstream);

/* Takes NULL. */
void upstream_close(struct desk *desk, struct upstream *upstream);

/* Closes the connection that has been idle longest, if its wait ends by `by_ms`. */
bool upstream_close_oldest(struct desk *desk, int64_t by_ms);
