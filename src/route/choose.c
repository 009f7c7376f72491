#include "route/choose.h"

#include "base/text.h"

struct candidate {
    const struct route_member *member;
    uint32_t active;
    uint64_t last_turn;
    double cost;
    struct resreq_override overrides[3];
    struct resreq_subject subject; /* set only if there is a resReq */
};

static double requests_cost(const struct candidate *candidate)
{
    return candidate->active;
}

/* With every cost equal, the least recently chosen wins: that is a round robin. */
static double equal_cost(const struct candidate *candidate)
{
    (void)candidate;
    return 0;
}

static double (*const policies[])(const struct candidate *) = {
    [ROUTE_LEAST_REQUESTS] = requests_cost,
    [ROUTE_ROUND_ROBIN] = equal_cost,
};

void route_tried_add(struct route_tried *tried, uint32_t row)
{
    while (tried->words.count <= row / 64)
        ARRAY_PUSH(&tried->words, 0);
    tried->words.items[row / 64] |= UINT64_C(1) << row % 64;
}

void route_tried_clear(struct route_tried *tried)
{
    ARRAY_FREE(&tried->words);
}

static bool was_tried(const struct route_tried *tried, uint32_t row)
{
    return row / 64 < tried->words.count && (tried->words.items[row / 64] >> row % 64 & 1);
}

/* A scrape is up to 250 ms old, in which time a burst could all follow it to one instance. So each
 * of an engine's two counts grows by the requests added since; and as every request of ours is
 * either waiting or running, each is at least those that the `other` does not account for. */
static struct value corrected(struct value scraped, struct value other,
                              const struct candidate *candidate)
{
    if (scraped.type != VALUE_NUMERIC)
        return scraped;
    double active = candidate->active;
    double since = fmax(0, active - candidate->member->active_at_scrape);
    double unaccounted = active - (other.type == VALUE_NUMERIC ? other.number : 0);
    return value_number(fmax(scraped.number + since, unaccounted));
}

static void describe(struct candidate *candidate, const struct route_fleet *fleet)
{
    struct entity entity = {ENTITY_INSTANCE, candidate->member->row};
    struct value waiting = ontology_get(fleet->ontology, entity, fleet->counts.queue_depth);
    struct value running = ontology_get(fleet->ontology, entity, fleet->counts.running_requests);
    struct resreq_override *overrides = candidate->overrides;
    overrides[0] =
        (struct resreq_override){fleet->counts.active_requests, value_number(candidate->active)};
    overrides[1] =
        (struct resreq_override){fleet->counts.queue_depth, corrected(waiting, running, candidate)};
    overrides[2] = (struct resreq_override){fleet->counts.running_requests,
                                            corrected(running, waiting, candidate)};
    candidate->subject =
        (struct resreq_subject){fleet->ontology, entity, overrides, COUNT_OF(candidate->overrides)};
}

static bool selects(const struct resreq *resreq, const struct candidate *candidate)
{
    return !resreq || resreq_selects(resreq, &candidate->subject);
}

static int compare_by(const struct resreq *resreq, const struct candidate *a,
                      const struct candidate *b)
{
    return resreq ? resreq_compare(resreq, &a->subject, &b->subject) : 0;
}

static bool is_better(const struct route_request *request, const struct candidate *a,
                      const struct candidate *b)
{
    int order = compare_by(request->resreq, a, b);
    if (!order)
        order = compare_by(request->model->resreq, a, b);
    if (order)
        return order < 0;
    return a->cost != b->cost ? a->cost < b->cost : a->last_turn < b->last_turn;
}

static void explain(const struct route_model *model, size_t off_route, size_t unselected,
                    struct error *error)
{
    size_t healthy = model->members.count;
    error_fill(error, ERROR_UNAVAILABLE,
               "no instance can take a request for '%s': ", TEXT_SHOWN(slice_of(model->name)));
    if (!healthy) {
        error_append(error, "none is healthy; see `tutti instances`");
        return;
    }
    error_append(error, "%zu healthy", healthy);
    if (off_route)
        error_append(error, ", %zu not selected by the route's resreq", off_route);
    if (unselected)
        error_append(error, ", %zu not selected by x-tutti-resreq", unselected);
    if (off_route + unselected < healthy)
        error_append(error, ", %zu already tried", healthy - off_route - unselected);
}

/* *seen is the count by which the member was judged. */
static const struct route_member *find_best(const struct route_fleet *fleet,
                                            const struct route_loads *loads,
                                            const struct route_request *request, uint32_t *seen,
                                            struct error *error)
{
    const struct route_model *model = request->model;
    struct candidate room[2]; /* a subject points into its candidate, so they swap by pointer */
    struct candidate *best = NULL;
    size_t off_route = 0;
    size_t unselected = 0;
    ARRAY_EACH (member, &model->members) {
        if (was_tried(request->tried, member->row))
            continue;
        struct candidate *next = best == &room[0] ? &room[1] : &room[0];
        next->member = member;
        next->active = route_loads_active(loads, member->row);
        next->last_turn = route_loads_last_turn(loads, member->row);
        if (model->resreq || request->resreq)
            describe(next, fleet);
        if (!selects(model->resreq, next)) {
            off_route++;
        } else if (!selects(request->resreq, next)) {
            unselected++;
        } else {
            next->cost = policies[request->policy](next);
            if (!best || is_better(request, next, best))
                best = next;
        }
    }
    if (!best) {
        explain(model, off_route, unselected, error);
        return NULL;
    }
    *seen = best->active;
    return best->member;
}

/* Threads that choose at the same moment find the same member. One gets it; the rest look again. */
const struct route_member *route_choose(const struct route_fleet *fleet, struct route_loads *loads,
                                        const struct route_request *request, struct error *error)
{
    for (;;) {
        uint32_t seen = 0;
        const struct route_member *best = find_best(fleet, loads, request, &seen, error);
        if (!best || route_loads_try_take(loads, best->row, seen))
            return best;
    }
}
