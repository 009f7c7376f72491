/* Ballots, in words and in JSON. */
#include "base/text.h"
#include "route/policy.h"
#include "wire/msgpack_json.h"

static const struct {
    const char *name;
    const char *phrase;
} verdicts[] = {
    [ROUTE_CANDIDATE] = {"candidate", "saturated or failing"},
    [ROUTE_TRIED] = {"tried", "already tried"},
    [ROUTE_OFF_ROUTE] = {"off_route", "not selected by the route's resreq"},
    [ROUTE_UNSELECTED] = {"unselected", "not selected by x-tutti-resreq"},
    [ROUTE_AT_CAP] = {"at_cap", "at max_requests"},
    [ROUTE_NO_PREFILL] = {"no_prefill", "with no prefill instance to work with"},
    [ROUTE_NOT_KEEPER] = {"not_keeper", "without the previous response"},
    [ROUTE_NOT_OURS] = {"not_ours", "kept, with its KV cache, for another consumer"},
    [ROUTE_PEER_NEEDLESS] = {"peer_needless", "at a peer, while there is room here"},
    [ROUTE_PEER_BARRED] = {"peer_barred", "at a peer, and the request has come from one"},
    [ROUTE_OFF_TIER] = {"off_tier", "not good enough for the prompt's tier"},
};

static const char *const standings[] = {
    [HEALTH_READY] = "ready",     [HEALTH_WARMING] = "warming", [HEALTH_BUSY] = "busy",
    [HEALTH_STALLED] = "stalled", [HEALTH_BROKEN] = "broken",
};

void route_explain_failure(const struct route_request *request, const struct route_ballot *ballot,
                           struct error *error)
{
    error_fill(error, ERROR_UNAVAILABLE, "no instance can take a request for '%s': ",
               TEXT_SHOWN(slice_of(request->model->name)));
    if (ballot->pool && ballot->pool->refusal) {
        error_append(error, "the service %s %s; see `tutti why %s`", ballot->pool->name,
                     ballot->pool->refusal, ballot->pool->name);
        return;
    }
    if (!ballot->candidates.count) {
        error_append(error, "none is healthy; see `tutti instances`");
        return;
    }
    size_t counts[ROUTE_VERDICT_COUNT] = {0};
    ARRAY_EACH (candidate, &ballot->candidates)
        counts[candidate->verdict]++;
    error_append(error, "%zu healthy", ballot->candidates.count);
    for (size_t verdict = 0; verdict < ROUTE_VERDICT_COUNT; verdict++) {
        if (counts[verdict])
            error_append(error, ", %zu %s", counts[verdict], verdicts[verdict].phrase);
    }
}

static const char *name_of(const struct route_request *request,
                           const struct route_candidate *candidate)
{
    return ontology_name(request->fleet->ontology,
                         (struct entity){ENTITY_INSTANCE, candidate->member->row});
}

static void put_candidate(const struct router *router, const struct route_request *request,
                          const struct route_candidate *candidate, struct slice terms,
                          struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "instance"), name_of(request, candidate));
    msgpack_put_text(msgpack_field(map, "verdict"), verdicts[candidate->verdict].name);
    msgpack_put_text(msgpack_field(map, "standing"), standings[candidate->standing]);
    msgpack_put_bool(msgpack_field(map, "saturated"), candidate->member->is_saturated);
    msgpack_put_int(msgpack_field(map, "active_requests"), candidate->active);
    if (request->prompt) {
        const struct prefill_outlook *outlook =
            &router->rows[candidate->member->row].prefill.outlook;
        msgpack_put_int(msgpack_field(map, "cached_bytes"), candidate->cached_bytes);
        msgpack_put_double(msgpack_field(map, "prefill_bytes_per_second"),
                           round(1e6 / prefill_slowness(outlook)));
    }
    const struct route_exact *exact = &request->exact;
    size_t held;
    if (exact->token_count && candidate->member->is_tracked &&
        exact->count_held(exact->context, request, candidate->member, &held))
        msgpack_put_int(msgpack_field(map, "cached_tokens"), (int64_t)held);
    bool scored = request->fleet->settings->policy == ROUTE_WEIGHTED;
    msgpack_put_double(msgpack_field(map, scored ? "score" : "cost"),
                       scored ? -candidate->cost : candidate->cost);
    buffer_append_slice(msgpack_field(map, "terms"), terms);
}

void route_explain(const struct router *router, const struct route_request *request,
                   const struct route_ballot *ballot, struct buffer *out)
{
    size_t count = ballot->candidates.count;
    struct buffer *buffers = memory_zeroed(count, sizeof(*buffers));
    struct msgpack_open *terms = memory_zeroed(count, sizeof(*terms));
    struct route_ballot again = *ballot; /* the policy runs once more, this time showing its work */
    again.candidates.items = memory_zeroed(count, sizeof(*again.candidates.items));
    for (size_t i = 0; i < count; i++) {
        terms[i] = msgpack_begin_map(&buffers[i]);
        again.candidates.items[i] = ballot->candidates.items[i];
    }
    route_policy_apply(router, request, &again, terms);

    struct buffer packed = {0};
    struct msgpack_open map = msgpack_begin_map(&packed);
    msgpack_put_text(msgpack_field(map, "model"), request->model->name);
    msgpack_put_text(msgpack_field(map, "policy"),
                     route_policy_names[request->fleet->settings->policy]);
    msgpack_put_text(msgpack_field(map, "chosen"),
                     ballot->winner ? name_of(request, ballot->winner) : NULL);
    msgpack_put_bool(msgpack_field(map, "would_wait"), ballot->is_saturated);
    if (request->prompt)
        msgpack_put_int(msgpack_field(map, "prompt_bytes"), (int64_t)request->prompt->size);
    if (request->exact.token_count)
        msgpack_put_int(msgpack_field(map, "prompt_tokens"), (int64_t)request->exact.token_count);
    struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "candidates"));
    for (size_t i = 0; i < count; i++) {
        put_candidate(router, request, &again.candidates.items[i], buffer_slice(&buffers[i]),
                      msgpack_item(list));
        buffer_free(&buffers[i]);
    }
    msgpack_to_json(out, buffer_slice(&packed));
    buffer_free(&packed);
    route_ballot_free(&again);
    free(terms);
    free(buffers);
}
