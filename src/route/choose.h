/* Which instance takes a request. */
#pragma once

#include "route/fleet.h"
#include "route/loads.h"

enum route_policy {
    ROUTE_LEAST_REQUESTS,
    ROUTE_ROUND_ROBIN,
};

/* The instances that a request has already been to, by row. Zeroed, it is empty. */
struct route_tried {
    ARRAY(uint64_t) words;
};

void route_tried_add(struct route_tried *tried, uint32_t row);
void route_tried_clear(struct route_tried *tried);

struct route_request {
    const struct route_model *model;
    const struct resreq *resreq; /* the client's, or NULL */
    const struct route_tried *tried;
    enum route_policy policy;
};

/* Among the members that both resReqs select, takes the first by the client's order, the route's
 * order, the policy's cost, and last the longest time since it was chosen. Counts the request in
 * `loads`. Fails with ERROR_UNAVAILABLE and the reason. */
const struct route_member *route_choose(const struct route_fleet *fleet, struct route_loads *loads,
                                        const struct route_request *request, struct error *error);
