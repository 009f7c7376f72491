/* What one worker thread keeps for the connections that it serves. No other thread touches it. */
#pragma once

#include "gateway/hub.h"
#include "route/pair.h"
#include "route/resreq_cache.h"

enum {
    DESK_SCRATCH_BYTES = 64 * 1024,
    DESK_SPARE_BUFFERS = 64,
};

/* Each kind's list is in order of time. Its waits are equally long, so a new one goes last, except
 * just after the queue's timeout has been shortened. */
struct desk_deadline {
    struct list link;
    int64_t at_ms;
    enum gateway_wait wait;
};

struct desk {
    struct hub *hub;
    struct hub_snapshot *snapshot; /* replaced between rounds: keep no pointer into it */
    int epoll;
    int bell; /* an eventfd, by which other threads ask for this one's attention */
    int64_t now_ms;
    int64_t now_us;
    struct list queue; /* the clients that can make progress */
    struct list deadlines[GATEWAY_WAIT_COUNT];
    struct list *pools; /* by row: idle upstream connections, the most recent last */
    uint32_t pool_count;
    struct route_resreq_cache resreqs;
    size_t spare_count;
    struct buffer spares[DESK_SPARE_BUFFERS]; /* for requests to be read into */

    /* Each holds its contents only during one client's turn. */
    struct buffer text; /* a head that is being written */
    struct buffer name; /* a model's name, decoded */
    struct route_prompt prompt;
    struct route_ballot ballot;
    struct route_pair pair;
    char scratch[DESK_SCRATCH_BYTES];
};

struct desk *desk_create(struct hub *hub, struct error *error);

/* Precondition: it has no connections left. */
void desk_destroy(struct desk *desk);

/* Reads the clock, and takes up the latest snapshot. */
void desk_refresh(struct desk *desk);

static inline const struct config *desk_config(const struct desk *desk)
{
    return desk->snapshot->setup->config;
}

/* It answers for an instance that has been removed, too. */
static inline const char *desk_instance_name(const struct desk *desk, uint32_t row)
{
    return ontology_name(desk->snapshot->fleet->ontology, (struct entity){ENTITY_INSTANCE, row});
}

/* Starts the wait anew. GATEWAY_WAIT_NONE never ends. */
void desk_wait(struct desk *desk, struct desk_deadline *deadline, enum gateway_wait wait);

/* The oldest wait of that kind if it ends by `by_ms`, or NULL. */
struct desk_deadline *desk_due(struct desk *desk, enum gateway_wait wait, int64_t by_ms);

/* The emptied `text`. */
static inline struct buffer *desk_text(struct desk *desk)
{
    desk->text.size = 0;
    return &desk->text;
}

/* Safe to repeat. */
static inline void desk_enqueue(struct desk *desk, struct list *turn)
{
    if (list_is_empty(turn))
        list_append(&desk->queue, turn);
}
