/* Carries readings to the other end of a connection, as calls of "values.report":
 *
 *     {reset: true, readings: [PART or nil, RESOURCE, VALUE or nil, ...]}
 *
 * Either key may be absent. `reset` withdraws all that the sender said before. Every call, even an
 * empty one, vouches that the values sent earlier still hold. One that the sender cannot vouch for
 * comes as [VALUE, its age in milliseconds].
 *
 * The first FEED_MAX_NAMES parts that are spelt out after a reset take the numbers 0, 1, ..., and
 * may go by those from then on; so do resources. So the two ends need not share a schema.
 *
 * A feed that falls too far behind drops what it is given, and once the peer has caught up it
 * starts again from a reset and a replay. */
#pragma once

#include "base/array.h"
#include "net/rpc.h"
#include "ontology/reading.h"

#define FEED_METHOD "values.report"

enum {
    FEED_MAX_NAMES = 4096,
    FEED_MAX_NAME_BYTES = 255,        /* readings of a part with a longer name are skipped */
    FEED_MAX_STRING_BYTES = 64 << 10, /* a longer value is read as unknown */
};

struct feed_pacing {
    uv_loop_t *loop;
    /* May be NULL. The peer has answered what was sent at that time on the steady clock. */
    void (*answered)(void *context, int64_t sent_at_ms);
    void *context;
};

/* It holds no memory unless it is paced and attached. */
struct feed {
    const struct schema *schema;
    void (*replay)(void *context); /* must give feed_take() every current value */
    void *context;
    /* The rest is private. */
    struct rpc *rpc;
    struct feed_pacing pacing;
    struct feed_names *names;
    struct ticker *ticker;
    struct buffer held; /* readings that wait for the next call */
    size_t held_count;
    int64_t free_at_ms; /* when the next urgent call may go */
    int64_t due_at_ms;
    int64_t timed_at_ms; /* when the call was sent whose answer `answered` will tell of, or 0 */
    unsigned unanswered;
    bool behind;
    bool replaying;
    bool reset_owed;
    bool holds_urgent;
};

/* From the next feed_attach() on, the feed gathers readings into few calls, uses names' numbers,
 * and makes a call each second even with nothing to say. Its peer needs a feed_reader. */
void feed_pace(struct feed *feed, const struct feed_pacing *pacing);

/* Starts on a connection with a reset and a replay, which go at once, or stops when given NULL. */
void feed_attach(struct feed *feed, struct rpc *rpc);

/* Has the form of a reading_sink's `take`, with the feed as its context. */
void feed_take(void *context, const struct reading *readings, size_t count);

/* Sends what it holds now, so that the peer has that before any later call. */
void feed_flush(struct feed *feed);

/* The names that one connection has brought. A zeroed reader is ready. */
struct feed_reader {
    ARRAY(char *) parts; /* NULL for a name that is unfit */
    ARRAY(resource_id) resources;
};

/* Gives the sink the readings in a call's parameters, but for those of unknown resources. Readings
 * of one part that follow each other have the same pointer to its name. */
void feed_reader_read(struct feed_reader *reader, struct slice params, const struct schema *schema,
                      struct reading_sink sink);
void feed_reader_free(struct feed_reader *reader);

/* The same for a feed that is not paced. */
void feed_read(struct slice params, const struct schema *schema, struct reading_sink sink);
