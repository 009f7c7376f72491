/* The prefill leg of a request that two instances share. It lasts for one attempt. */
#pragma once

#include "gateway/dispatch.h"
#include "gateway/errand.h"
#include "route/handshake.h"

struct split {
    struct errand errand;
    struct handshake_terms terms; /* for the decode leg, which must wait while there are none */
    bool is_under_way;
};

enum split_news {
    SPLIT_PENDING,
    SPLIT_PREFILLED,
    SPLIT_ANSWERED,    /* the instance found fault with the request, and the client has its reply */
    SPLIT_UNAVAILABLE, /* it is busy, or out of reach */
    SPLIT_BROKEN,      /* it took the request, and failed */
};

/* Precondition: the dispatch has just claimed `decoder` and a prefill instance. */
struct split *split_start(struct dispatch *dispatch, const struct http_head *head,
                          const struct route_member *decoder);

/* Takes NULL. It leaves the claims alone. */
void split_destroy(struct split *split);

static inline bool split_is_under_way(const struct split *split)
{
    return split && split->is_under_way;
}

/* Takes one step of a leg that is under way. When the leg ends, it releases the prefill claim. */
enum split_news split_advance(struct split *split, struct dispatch *dispatch);
