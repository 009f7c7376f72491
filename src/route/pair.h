/* Choosing where a request decodes and, if that is worth it, where else it is prefilled. */
#pragma once

#include "route/choose.h"

/* The working of the second choice. Like a ballot it belongs to one thread, and starts zeroed. */
struct route_pair {
    struct route_model model;
    struct route_request request;
    struct route_ballot ballot; /* it has a winner only if the request is split */
};

/* As route_vote(). If the winner wants a prefill instance and none will do, it clears the request's
 * `may_split` and votes again. `body` is the request's. */
void route_pair_vote(const struct router *router, struct route_request *request, struct slice body,
                     struct route_ballot *ballot, struct route_pair *pair);

/* As route_choose(). The second claim is held only if the request is split. */
const struct route_member *route_pair_choose(struct router *router, struct route_request *request,
                                             struct slice body, struct route_ballot *ballot,
                                             struct route_pair *pair, struct router_claim *claim,
                                             struct router_claim *prefill_claim);

/* Votes among those who could prefill for a member that only decodes. */
void route_pair_vote_prefill(const struct router *router, const struct route_request *request,
                             const struct route_member *decoder, struct route_pair *pair);

/* As route_explain(), with the second ballot under "prefill" if the request would be split. */
void route_pair_explain(const struct router *router, const struct route_request *request,
                        const struct route_ballot *ballot, const struct route_pair *pair,
                        struct buffer *out);
