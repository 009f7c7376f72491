/* The policies, each of which gives every candidate in the running a cost. Private to this folder.
 */
#pragma once

#include "route/choose.h"
#include "wire/msgpack.h"

/* An instance's values as a request sees them: the counts are corrected by what has been sent. It
 * points into itself, so it must stay where it was made. */
struct route_view {
    struct resreq_override overrides[3];
    struct resreq_subject subject;
};

void route_view_make(struct route_view *view, const struct route_fleet *fleet,
                     const struct route_candidate *candidate);

/* NaN if it is unknown. */
double route_view_number(const struct route_view *view, resource_id resource);

/* `terms`, if not NULL, has a map for each candidate, to which the parts of its cost are added. */
typedef void route_policy_fn(const struct router *router, const struct route_request *request,
                             struct route_ballot *ballot, struct msgpack_open *terms);

route_policy_fn route_policy_cost;
route_policy_fn route_policy_weighted;

/* Runs the policy in force. */
route_policy_fn route_policy_apply;

/* Worked out once for each fleet, rather than for each request. */
struct route_burden route_burden_of(const struct route_member *member);

/* Other gateways' prefill that is ahead of the request there, in bytes. */
static inline double route_queued_elsewhere(const struct route_request *request,
                                            const struct route_candidate *candidate)
{
    const struct route_fleet *fleet = request->fleet;
    return fleet->neighbours ? fleet->shared.items[candidate->member->row].elsewhere.queued_bytes
                             : 0;
}

/* The expected time to the candidate's first token. */
double route_first_token_us(const struct router *router, const struct route_request *request,
                            const struct route_candidate *candidate);
