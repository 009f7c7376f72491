/* A request's tokens, by which instances that publish KV events are matched exactly. Whatever goes
 * wrong here, the request goes on with the estimate. */
#pragma once

#include "gateway/errand.h"
#include "route/exact_prompt.h"

struct dispatch;

struct tokens {
    struct errand errand;
    struct desk *desk;
    struct exact_prompt prompt; /* empty until they have come, or if they never do */
    uint64_t model;             /* a hash of the name whose tokenizer made them */
    bool is_awaited;
};

/* Reads them from the body, or asks an instance for them. NULL if neither can be done. */
struct tokens *tokens_start(struct dispatch *dispatch, const struct http_head *head,
                            const struct route_request *request);

/* Takes NULL. */
void tokens_destroy(struct tokens *tokens);

/* Both are for tokens that are awaited. */
void tokens_advance(struct tokens *tokens, const struct route_body *body);
void tokens_time_out(struct tokens *tokens);

/* Has the request's vote use them, if they came. */
void tokens_offer(const struct tokens *tokens, struct route_request *request);
