/* The default policy: the least expected delay, to this request and from it.
 *
 * Every term is first counted in bytes of prefill, and then divided by the instance's own speed. So
 * the policy has no constant of time, and holds for a CPU as it does for a rack of GPUs. */
#include "route/policy.h"

/* Prefill delays its own request once, and again each request that joins the queue before it has
 * drained. On a busy instance that is a few; between 2 and 5 the result hardly changes. */
#define OWN_WORK_WEIGHT 3.0

/* What one request costs a newcomer: one that is decoding, one that the engine has waiting, and one
 * that is waiting there but came by another way, so that its prompt is unknown. */
#define DECODING_BYTES 512.0
#define WAITING_BYTES 1024.0
#define FOREIGN_BYTES 8192.0

/* Near a full KV cache, a request pushes another out, and that one's prefill is done again. */
#define KV_PRESSURE_FROM 80.0
#define DISPLACED_BYTES 16384.0

/* A session stays at home against this many more requests than elsewhere. */
#define SESSION_REQUESTS 4.0

/* A match of less than this part of a prompt is a common preamble. If it broke ties, every new
 * conversation on a quiet fleet would crowd into one cache, and leave the others empty. */
#define LEAST_MATCH 0.125

/* A prefix that many requests share would keep them all on one instance, since each alone is better
 * off there. So once its holder has twice another's requests and this many more, the other begins
 * to be treated as if it held the prefix too, and wholly so after as many again. */
#define CROWD_REQUESTS 8.0

enum term {
    TERM_QUEUE,
    TERM_PREFILL,
    TERM_DECODE,
    TERM_KV_PRESSURE,
    TERM_SESSION,
    TERM_SPREAD,
    TERM_COUNT,
};

static double positive(double number)
{
    return number > 0 ? number : 0; /* NaN too gives 0 */
}

/* To an instance that leaves the prefill to another, no prompt costs more than the longest that it
 * would have kept. */
static double uncached_bytes(const struct route_request *request,
                             const struct route_candidate *candidate)
{
    double size = (double)request->prompt->size;
    double bytes =
        size - (candidate->cached_bytes < LEAST_MATCH * size ? 0 : candidate->cached_bytes);
    if (candidate->splits)
        bytes = fmin(bytes, (double)request->fleet->settings->split_at * ROUTE_BYTES_PER_TOKEN);
    return bytes + PREFILL_OVERHEAD_BYTES;
}

double route_first_token_us(const struct router *router, const struct route_request *request,
                            const struct route_candidate *candidate)
{
    const struct prefill_outlook *outlook = &router->rows[candidate->member->row].prefill.outlook;
    return prefill_wait_us(outlook, request->now_us) +
           uncached_bytes(request, candidate) * prefill_slowness(outlook);
}

/* Of those in the running that have the most of the prompt, the least busy. NULL if none runs. */
static const struct route_candidate *best_holder(const struct route_ballot *ballot)
{
    const struct route_candidate *best = NULL;
    ARRAY_EACH (candidate, &ballot->candidates) {
        if (candidate->verdict == ROUTE_CANDIDATE &&
            (!best || candidate->cached_bytes > best->cached_bytes ||
             (candidate->cached_bytes == best->cached_bytes && candidate->active < best->active)))
            best = candidate;
    }
    return best;
}

static double spread_bytes(const struct route_request *request,
                           const struct route_candidate *candidate,
                           const struct route_candidate *holder)
{
    double crowd = holder ? holder->active - 2.0 * candidate->active - CROWD_REQUESTS : 0;
    if (crowd <= 0)
        return 0;
    return fmin(crowd / CROWD_REQUESTS, 1) *
           positive(uncached_bytes(request, candidate) - uncached_bytes(request, holder));
}

static inline void weigh(const struct router *router, const struct route_request *request,
                         const struct route_candidate *candidate,
                         const struct route_candidate *holder, double us[TERM_COUNT])
{
    const struct route_member *member = candidate->member;
    const struct prefill_outlook *outlook = &router->rows[member->row].prefill.outlook;
    double slowness = prefill_slowness(outlook);
    double waiting = positive(member->waiting);
    double foreign = positive(waiting + positive(member->running) - member->active_at_scrape);
    double foreign_waiting = foreign < waiting ? foreign : waiting;
    double pressure =
        positive((member->kv_usage_pct - KV_PRESSURE_FROM) / (100 - KV_PRESSURE_FROM));
    us[TERM_QUEUE] = prefill_wait_us(outlook, request->now_us) +
                     (waiting * WAITING_BYTES + foreign_waiting * FOREIGN_BYTES) * slowness;
    us[TERM_PREFILL] = OWN_WORK_WEIGHT * uncached_bytes(request, candidate) * slowness;
    us[TERM_DECODE] = (candidate->active + foreign) * DECODING_BYTES * slowness;
    us[TERM_KV_PRESSURE] =
        pressure * pressure * ((double)request->prompt->size + DISPLACED_BYTES) * slowness;
    /* Its home holds the replies too, and whatever else of it the prompt's bytes do not show. */
    us[TERM_SESSION] = candidate->is_home ? -SESSION_REQUESTS * DECODING_BYTES * slowness : 0;
    us[TERM_SPREAD] = 0 - OWN_WORK_WEIGHT * spread_bytes(request, candidate, holder) * slowness;
}

void route_policy_cost(const struct router *router, const struct route_request *request,
                       struct route_ballot *ballot, struct msgpack_open *terms)
{
    static const char *const names[] = {
        [TERM_QUEUE] = "queue",     [TERM_PREFILL] = "prefill",
        [TERM_DECODE] = "decode",   [TERM_KV_PRESSURE] = "kv_pressure",
        [TERM_SESSION] = "session", [TERM_SPREAD] = "spread",
    };
    const struct route_candidate *holder = best_holder(ballot);
    for (size_t i = 0; i < ballot->candidates.count; i++) {
        struct route_candidate *candidate = &ballot->candidates.items[i];
        double us[TERM_COUNT];
        weigh(router, request, candidate, holder, us);
        candidate->cost = 1e-3 * (us[TERM_QUEUE] + us[TERM_PREFILL] + us[TERM_DECODE] +
                                  us[TERM_KV_PRESSURE] + us[TERM_SESSION] + us[TERM_SPREAD]);
        for (size_t term = 0; terms && term < TERM_COUNT; term++)
            msgpack_put_double(msgpack_field(terms[i], names[term]), us[term] / 1000);
    }
}
