/* Carries readings to the other end of a connection, as calls of "values.report":
 *
 *     {reset: BOOL, readings: [PART or nil, RESOURCE, VALUE or nil, ...]}
 *
 * `reset` withdraws all that the sender said before. A feed that falls too far behind drops what it
 * is given, and once the peer has caught up it starts again from a reset and a replay. */
#pragma once

#include "net/rpc.h"
#include "ontology/reading.h"

#define FEED_METHOD "values.report"

struct feed {
    const struct schema *schema;
    void (*replay)(void *context); /* must give feed_take() every current value */
    void *context;
    /* The rest is private. */
    struct rpc *rpc;
    unsigned unanswered;
    bool behind;
    bool replaying;
    bool reset_owed;
};

/* Starts on a connection with a reset and a replay, or stops when given NULL. */
void feed_attach(struct feed *feed, struct rpc *rpc);

/* Has the form of a reading_sink's `take`, with the feed as its context. */
void feed_take(void *context, const struct reading *readings, size_t count);

/* Gives the sink the readings in a call's parameters, but for those of unknown resources. */
void feed_read(struct slice params, const struct schema *schema, struct reading_sink sink);
