#include "route/pools.h"

#include "route/policy.h"
#include "route/tier.h"

static bool orders(const struct resreq *resreq)
{
    return resreq && resreq_has_order(resreq);
}

bool route_is_ordered(const struct route_request *request)
{
    return orders(request->resreq) || orders(request->model->resreq) || request->tier;
}

int route_compare(const struct route_request *request, const struct resreq_subject *a,
                  float a_grade, const struct resreq_subject *b, float b_grade)
{
    const struct resreq *own = request->tier ? request->tier->need : request->model->resreq;
    int order = request->resreq ? resreq_compare(request->resreq, a, b) : 0;
    if (!order && own)
        order = resreq_compare(own, a, b);
    return order || !request->tier ? order : (a_grade > b_grade) - (a_grade < b_grade);
}

static struct resreq_subject stand_in(const struct route_request *request,
                                      const struct route_pool *pool)
{
    return (struct resreq_subject){request->fleet->ontology, {ENTITY_INSTANCE, pool->row}};
}

bool route_pools_could_serve(const struct route_request *request, const struct route_ballot *ballot,
                             const struct route_pool *pool)
{
    struct resreq_subject subject = stand_in(request, pool);
    bool is_any_selected = !pool->ready;
    for (size_t i = 0; !is_any_selected && i < ballot->candidates.count; i++) {
        const struct route_candidate *candidate = &ballot->candidates.items[i];
        enum route_verdict verdict = candidate->verdict;
        is_any_selected = candidate->member->pool == pool && verdict != ROUTE_OFF_ROUTE &&
                          verdict != ROUTE_UNSELECTED && verdict != ROUTE_OFF_TIER;
    }
    return is_any_selected && route_pool_serves(pool, request->consumer) &&
           (!request->model->resreq || resreq_could_select(request->model->resreq, &subject)) &&
           (!request->resreq || resreq_could_select(request->resreq, &subject)) &&
           (!request->tier || (route_tier_admits(request->tier, request->fleet, &subject,
                                                 pool->grade, resreq_could_select) &&
                               route_tier_clears(request, &ballot->bar, pool->row, pool->grade)));
}

static bool is_before(const struct route_request *request, const struct route_pool *a,
                      const struct route_pool *b)
{
    if (!a->refusal != !b->refusal)
        return !a->refusal;
    struct resreq_subject first = stand_in(request, a), second = stand_in(request, b);
    int order = route_compare(request, &first, a->grade, &second, b->grade);
    return order ? order < 0 : a->ready > b->ready;
}

const struct route_pool *route_pools_find(const struct route_request *request,
                                          const struct route_ballot *ballot)
{
    const struct route_pool *best = NULL;
    ARRAY_EACH (pool, &request->model->pools) {
        if ((!best || is_before(request, *pool, best)) &&
            route_pools_could_serve(request, ballot, *pool))
            best = *pool;
    }
    return best;
}

static bool is_full(const struct route_ballot *ballot, const struct route_pool *pool)
{
    bool is = false;
    ARRAY_EACH (candidate, &ballot->candidates)
        is |= candidate->member->pool == pool &&
              (candidate->verdict == ROUTE_AT_CAP || candidate->standing == HEALTH_BUSY);
    return is;
}

const struct route_pool *route_pools_find_better(const struct route_request *request,
                                                 const struct route_ballot *ballot)
{
    if (ballot->winner->member->is_peer) /* or else a service would never grow */
        return route_pools_find(request, ballot);
    const struct route_pool *pool = request->model->pools.count && route_is_ordered(request)
                                        ? route_pools_find(request, ballot)
                                        : NULL;
    if (!pool || pool == ballot->winner->member->pool || (pool->ready && !is_full(ballot, pool)))
        return NULL;
    struct route_view winner;
    struct resreq_subject subject = stand_in(request, pool);
    route_view_make(&winner, request->fleet, ballot->winner);
    return route_compare(request, &subject, pool->grade, &winner.subject,
                         ballot->winner->member->grade) < 0
               ? pool
               : NULL;
}
