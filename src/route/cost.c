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

/* A match of less than one in this many parts of a prompt is a common preamble. If it broke ties,
 * every new conversation on a quiet fleet would crowd into one cache, and leave the others empty.
 */
#define LEAST_MATCH_PARTS 8

/* A prefix that many requests share would keep them all on one instance, since each alone is better
 * off there. So once its holder has twice another's requests and this many more, the other begins
 * to be treated as if it held the prefix too, and wholly so after as many again. */
#define CROWD_REQUESTS 8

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

struct route_burden route_burden_of(const struct route_member *member)
{
    double waiting = positive(member->waiting);
    double foreign = positive(waiting + positive(member->running) - member->active_at_scrape);
    double pressure =
        positive((member->kv_usage_pct - KV_PRESSURE_FROM) / (100 - KV_PRESSURE_FROM));
    return (struct route_burden){
        .queue_bytes = (float)(waiting * WAITING_BYTES + fmin(foreign, waiting) * FOREIGN_BYTES),
        .foreign = (float)foreign,
        .displacing = (float)(pressure * pressure),
    };
}

/* To an instance that leaves the prefill to another, no prompt costs more than the longest that it
 * would have kept. */
static inline double uncached_bytes(const struct route_request *request,
                                    const struct route_candidate *candidate)
{
    uint32_t size = (uint32_t)request->prompt->size;
    double bytes =
        size - (candidate->cached_bytes < size / LEAST_MATCH_PARTS ? 0 : candidate->cached_bytes);
    if (candidate->splits)
        bytes = fmin(bytes, (double)request->fleet->settings->split_at * ROUTE_BYTES_PER_TOKEN);
    return bytes + PREFILL_OVERHEAD_BYTES;
}

double route_first_token_us(const struct router *router, const struct route_request *request,
                            const struct route_candidate *candidate)
{
    const struct prefill_outlook *outlook = &router->rows[candidate->member->row].prefill.outlook;
    return prefill_wait_us(outlook, request->now_us) +
           (route_queued_elsewhere(request, candidate) + uncached_bytes(request, candidate)) *
               prefill_slowness(outlook);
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

/* What is the same for every candidate. */
struct scales {
    const struct route_request *request;
    double displaced_bytes;
    double holder_bytes; /* that the best holder lacks */
    int64_t crowd;       /* its requests, beyond CROWD_REQUESTS */
};

/* In bytes, and without the wait for what this gateway has sent, which is known as a time. */
__attribute__((always_inline)) static inline void weigh(const struct scales *scales,
                                                        const struct route_candidate *candidate,
                                                        double bytes[TERM_COUNT])
{
    const struct route_burden *burden = &candidate->member->burden;
    double uncached = uncached_bytes(scales->request, candidate);
    int64_t crowd = scales->crowd - 2 * (int64_t)candidate->active;
    bytes[TERM_QUEUE] = burden->queue_bytes;
    bytes[TERM_PREFILL] = OWN_WORK_WEIGHT * uncached;
    bytes[TERM_DECODE] = (candidate->active + (double)burden->foreign) * DECODING_BYTES;
    bytes[TERM_KV_PRESSURE] = burden->displacing * scales->displaced_bytes;
    /* Its home holds the replies too, and whatever else of it the prompt's bytes do not show. */
    bytes[TERM_SESSION] = candidate->is_home ? -SESSION_REQUESTS * DECODING_BYTES : 0;
    bytes[TERM_SPREAD] = 0;
    if (crowd > 0)
        bytes[TERM_SPREAD] -= OWN_WORK_WEIGHT * fmin((double)crowd / CROWD_REQUESTS, 1) *
                              positive(uncached - scales->holder_bytes);
}

static void explain(const struct router *router, const struct scales *scales,
                    const struct route_candidate *candidate, struct msgpack_open terms)
{
    static const char *const names[] = {
        [TERM_QUEUE] = "queue",     [TERM_PREFILL] = "prefill",
        [TERM_DECODE] = "decode",   [TERM_KV_PRESSURE] = "kv_pressure",
        [TERM_SESSION] = "session", [TERM_SPREAD] = "spread",
    };
    const struct prefill_outlook *outlook = &router->rows[candidate->member->row].prefill.outlook;
    double bytes[TERM_COUNT];
    weigh(scales, candidate, bytes);
    for (size_t term = 0; term < TERM_COUNT; term++) {
        double us = bytes[term] * prefill_slowness(outlook);
        if (term == TERM_QUEUE)
            us += prefill_wait_us(outlook, scales->request->now_us);
        msgpack_put_double(msgpack_field(terms, names[term]), us / 1000);
    }
}

void route_policy_cost(const struct router *router, const struct route_request *request,
                       struct route_ballot *ballot, struct msgpack_open *terms)
{
    const struct route_candidate *holder = best_holder(ballot);
    const struct scales scales = {
        .request = request,
        .displaced_bytes = (double)request->prompt->size + DISPLACED_BYTES,
        .holder_bytes = holder ? uncached_bytes(request, holder) : 0,
        .crowd = holder ? (int64_t)holder->active - CROWD_REQUESTS : 0,
    };
    const struct router_row *rows = router->rows;
    int64_t now_us = request->now_us;
    ARRAY_EACH (candidate, &ballot->candidates) {
        const struct prefill_outlook *outlook = &rows[candidate->member->row].prefill.outlook;
        double bytes[TERM_COUNT];
        weigh(&scales, candidate, bytes);
        double sum = (bytes[TERM_QUEUE] + bytes[TERM_PREFILL]) +
                     (bytes[TERM_DECODE] + bytes[TERM_KV_PRESSURE]) +
                     (bytes[TERM_SESSION] + bytes[TERM_SPREAD]);
        candidate->cost =
            1e-3 * (prefill_wait_us(outlook, now_us) + sum * prefill_slowness(outlook));
    }
    for (size_t i = 0; terms && i < ballot->candidates.count; i++)
        explain(router, &scales, &ballot->candidates.items[i], terms[i]);
}
