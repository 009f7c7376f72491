/* The replies that the gateway makes itself, in the shapes of OpenAI's API. */
#pragma once

#include "gateway/outlet.h"
#include "route/fleet.h"
#include "wire/http.h"

enum answer_problem {
    ANSWER_BAD_BODY,
    ANSWER_BAD_RESREQ,
    ANSWER_BAD_KEY,
    ANSWER_CROSS_SITE,
    ANSWER_ADMINISTRATION,
    ANSWER_UNKNOWN_PATH,
    ANSWER_UNKNOWN_MODEL,
    ANSWER_ONLY_GET,
    ANSWER_ONLY_POST,
    ANSWER_SLOW_CLIENT,
    ANSWER_TOO_LARGE,
    ANSWER_COMPRESSED,
    ANSWER_QUEUE_FULL,
    ANSWER_QUEUE_TIMEOUT,
    ANSWER_BROKEN_INSTANCE,
    ANSWER_NO_INSTANCE,
    ANSWER_OVERLOADED,
    ANSWER_SLOW_INSTANCE,
};

__attribute__((format(printf, 3, 4))) void
answer_problem(struct outlet *outlet, enum answer_problem problem, const char *format, ...);

/* For a request that is not HTTP as it should be. */
void answer_fault(struct outlet *outlet, struct http_fault fault);

/* For a failure of route_fleet_find or route_choose. */
void answer_unrouted(struct outlet *outlet, const struct error *error);

/* Each frees the body. */
void answer_json(struct outlet *outlet, struct buffer *body);
void answer_metrics(struct outlet *outlet, struct buffer *body);

void answer_health(struct outlet *outlet);
void answer_models(struct outlet *outlet, const struct route_fleet *fleet, bool only_local);
void answer_model(struct outlet *outlet, const struct route_fleet *fleet, struct slice name);
