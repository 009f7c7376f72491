#include "route/policy.h"

/* A scrape is up to 250 ms old, in which time a burst could all follow it to one instance. So each
 * of an engine's two counts grows by the requests added since; and as every request of ours is
 * either waiting or running, each is at least those that the `other` does not account for. */
static struct value corrected(double scraped, double other, const struct route_candidate *candidate)
{
    double active = candidate->active;
    double since = fmax(0, active - candidate->member->active_at_scrape);
    return value_number(isnan(scraped) ? NAN : fmax(scraped + since, active - fmax(0, other)));
}

void route_view_make(struct route_view *view, const struct route_fleet *fleet,
                     const struct route_candidate *candidate)
{
    const struct route_member *member = candidate->member;
    *view = (struct route_view){
        {
            {fleet->ids.active_requests, value_number(candidate->active)},
            {fleet->ids.queue_depth, corrected(member->waiting, member->running, candidate)},
            {fleet->ids.running_requests, corrected(member->running, member->waiting, candidate)},
        },
        {fleet->ontology,
         {ENTITY_INSTANCE, member->row},
         view->overrides,
         COUNT_OF(view->overrides)},
    };
}

double route_view_number(const struct route_view *view, resource_id resource)
{
    struct value value = resreq_subject_get(&view->subject, resource);
    return value.type == VALUE_NUMERIC ? value.number : NAN;
}

bool route_policy_reads_prompts(const struct route_settings *settings)
{
    return settings->policy == ROUTE_COST || settings->policy == ROUTE_WEIGHTED ||
           settings->handshake == ROUTE_HANDSHAKE_VLLM;
}

void route_policy_apply(const struct router *router, const struct route_request *request,
                        struct route_ballot *ballot, struct msgpack_open *terms)
{
    enum route_policy policy = request->fleet->settings->policy;
    if (policy == ROUTE_COST) {
        route_policy_cost(router, request, ballot, terms);
    } else if (policy == ROUTE_WEIGHTED) {
        route_policy_weighted(router, request, ballot, terms);
    } else {
        /* With every cost equal, the least recently chosen wins: that is a round robin. */
        ARRAY_EACH (candidate, &ballot->candidates)
            candidate->cost = policy == ROUTE_LEAST_REQUESTS ? candidate->active : 0;
    }
}
