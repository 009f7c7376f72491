/* What a gateway knows of the others' load, and how much of each cap is its own. While there are
 * several, the broker calls ROUTE_TRADE_METHOD on each (route/trade.h). When those calls stop, the
 * others' load is forgotten, and it goes by allot_unaided(). It belongs to the control loop. */
#pragma once

#include "gateway/watches.h"

/* The owner sets the first two, and zeroes the rest. */
struct neighbours {
    struct hub *hub;
    const struct watch_list *watches;
    ARRAY(struct route_elsewhere) by_row;
    uint32_t count;      /* of the others, as last heard */
    uint32_t busy_count; /* those with requests */
    int64_t heard_at_ms; /* 0 once that has faded */
    uint64_t refusals;   /* for want of room, as of then */
};

void neighbours_free(struct neighbours *neighbours);

/* Takes the call's parameters, and writes its answer. Returns whether that has made room. */
bool neighbours_trade(struct neighbours *neighbours, const struct config *config,
                      struct slice terms, int64_t now_ms, struct buffer *answer);

/* Due at each beat. Returns whether the others' load has just been forgotten. */
bool neighbours_review(struct neighbours *neighbours, const struct config *config, int64_t now_ms);

struct route_elsewhere neighbours_on(const struct neighbours *neighbours, uint32_t row);
