/* Asking vLLM's POST /tokenize for the tokens that it would make of a completion. */
#pragma once

#include "route/body.h"

/* Appends the body of that call, given the completion's `bytes`. `model` is a JSON string. False,
 * with nothing appended, if the tokens would not be those that the engine caches. */
bool route_tokenize_ask(struct buffer *out, struct slice bytes, const struct route_body *body,
                        struct slice model);
