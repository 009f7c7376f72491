/* The weighted policy: a sum of scores that each span 0 to 1, where 1 is best. A candidate's cost
 * is that sum, negated. A value that is unknown scores a half, so missing metrics shut nobody out.
 */
#include "route/policy.h"

#define NEUTRAL 0.5
#define FULL_QUEUE 128.0
#define HOT_GPU_PCT 90.0

struct scoring {
    const struct router *router;
    const struct route_request *request;
    const struct route_ballot *ballot;
    resource_id resource; /* for measure_resource */
};

typedef double measure_fn(const struct scoring *scoring, const struct route_candidate *candidate);

static double number_of(const struct scoring *scoring, const struct route_candidate *candidate,
                        resource_id resource)
{
    struct route_view view;
    route_view_make(&view, scoring->request->fleet, candidate);
    return route_view_number(&view, resource);
}

/* Falls to a half as the GPU goes from hot to full. */
static double score_load(const struct scoring *scoring, const struct route_candidate *candidate)
{
    const struct route_ids *ids = &scoring->request->fleet->ids;
    double waiting = number_of(scoring, candidate, ids->queue_depth);
    double heat =
        fmax(0, number_of(scoring, candidate, ids->gpu_util) - HOT_GPU_PCT) / (100 - HOT_GPU_PCT);
    return (1 - fmin(isnan(waiting) ? candidate->active : waiting, FULL_QUEUE) / FULL_QUEUE) *
           (1 - fmin(heat, 1) / 2);
}

static double score_session(const struct scoring *scoring, const struct route_candidate *candidate)
{
    (void)scoring;
    return candidate->is_home;
}

/* Spreads new prompts, so that every cache fills. Among N that take turns, this is their rank. */
static double score_no_hit_lru(const struct scoring *scoring,
                               const struct route_candidate *candidate)
{
    uint64_t last = scoring->router->rows[candidate->member->row].last_cold_turn;
    double since = (double)(scoring->router->cold_turns - last);
    if (!scoring->ballot->is_cold)
        return NEUTRAL;
    return last && scoring->ballot->running > 1
               ? fmin(1, since / (double)(scoring->ballot->running - 1))
               : 1;
}

static double measure_active(const struct scoring *scoring, const struct route_candidate *candidate)
{
    (void)scoring;
    return -(double)candidate->active;
}

static double score_prefix(const struct scoring *scoring, const struct route_candidate *candidate)
{
    const struct route_prompt *prompt = scoring->request->prompt;
    return prompt->size ? (double)candidate->cached_bytes / (double)prompt->size : 0;
}

static double score_kv_cache(const struct scoring *scoring, const struct route_candidate *candidate)
{
    (void)scoring;
    return 1 - candidate->member->kv_usage_pct / 100;
}

/* How many names a list of adapters has; *named is set if one is the model. */
static double count_adapters(const struct scoring *scoring, struct entity instance,
                             resource_id list, bool *named)
{
    struct value value = ontology_get(scoring->request->fleet->ontology, instance, list);
    size_t count = 0;
    *named = false;
    for (struct slice rest = slice_of(value.type == VALUE_STRING ? value.string : NULL); rest.size;
         count++)
        *named |= slice_is(slice_trim(slice_cut(&rest, ',')), scoring->request->model->name);
    return (double)count;
}

/* 1 if the adapter is in use there, 0.8 if there is room for it, and 0.6 if it is waiting for room.
 */
static double score_lora(const struct scoring *scoring, const struct route_candidate *candidate)
{
    const struct route_ids *ids = &scoring->request->fleet->ids;
    struct entity instance = {ENTITY_INSTANCE, candidate->member->row};
    double most = number_of(scoring, candidate, ids->lora_max);
    if (!candidate->member->is_adapter || isnan(most))
        return NEUTRAL;
    bool running, waiting;
    double count = count_adapters(scoring, instance, ids->lora_running, &running) +
                   count_adapters(scoring, instance, ids->lora_waiting, &waiting);
    return running ? 1 : count < most ? 0.8 : waiting ? 0.6 : 0;
}

static double measure_latency(const struct scoring *scoring,
                              const struct route_candidate *candidate)
{
    return -route_first_token_us(scoring->router, scoring->request, candidate);
}

static double measure_resource(const struct scoring *scoring,
                               const struct route_candidate *candidate)
{
    const struct schema *schema = ontology_schema(scoring->request->fleet->ontology);
    double number = number_of(scoring, candidate, scoring->resource);
    return schema_resource(schema, scoring->resource)->direction == DIRECTION_LOAD ? -number
                                                                                   : number;
}

enum scale {
    AS_MEASURED,
    WORST_TO_BEST, /* among those in the running */
    WORST_TO_ZERO,
};

static const struct scorer {
    measure_fn *measure;
    enum scale scale;
} scorers[] = {
    [ROUTE_SCORER_LOAD] = {score_load},
    [ROUTE_SCORER_SESSION] = {score_session},
    [ROUTE_SCORER_NO_HIT_LRU] = {score_no_hit_lru},
    [ROUTE_SCORER_ACTIVE_REQUESTS] = {measure_active, WORST_TO_ZERO},
    [ROUTE_SCORER_PREFIX] = {score_prefix},
    [ROUTE_SCORER_KV_CACHE] = {score_kv_cache},
    [ROUTE_SCORER_LORA] = {score_lora},
    [ROUTE_SCORER_LATENCY] = {measure_latency, WORST_TO_BEST},
};

static void add_scores(const struct scoring *scoring, struct scorer scorer, const char *name,
                       double weight, struct route_ballot *ballot, struct msgpack_open *terms)
{
    double worst = scorer.scale == AS_MEASURED ? 0 : INFINITY;
    double best = scorer.scale == AS_MEASURED ? 1 : scorer.scale == WORST_TO_ZERO ? 0 : -INFINITY;
    ARRAY_EACH (candidate, &ballot->candidates) {
        if (scorer.scale == AS_MEASURED || candidate->verdict != ROUTE_CANDIDATE)
            continue;
        double measure = scorer.measure(scoring, candidate);
        worst = fmin(worst, measure);
        best = fmax(best, measure);
    }
    for (size_t i = 0; i < ballot->candidates.count; i++) {
        struct route_candidate *candidate = &ballot->candidates.items[i];
        double measure = scorer.measure(scoring, candidate);
        double score = isnan(measure) ? NEUTRAL
                       : best > worst ? (measure - worst) / (best - worst)
                                      : 1;
        score = weight * fmin(fmax(score, 0), 1);
        candidate->cost -= score;
        if (terms)
            msgpack_put_double(msgpack_field(terms[i], name), score);
    }
}

void route_policy_weighted(const struct router *router, const struct route_request *request,
                           struct route_ballot *ballot, struct msgpack_open *terms)
{
    const struct route_settings *settings = request->fleet->settings;
    const struct schema *schema = ontology_schema(request->fleet->ontology);
    struct scoring scoring = {router, request, ballot};
    ARRAY_EACH (candidate, &ballot->candidates)
        candidate->cost = 0;
    for (size_t i = 0; i < ROUTE_SCORER_COUNT; i++) {
        if (settings->weights[i] > 0)
            add_scores(&scoring, scorers[i], route_scorer_names[i], settings->weights[i], ballot,
                       terms);
    }
    ARRAY_EACH (term, &settings->resource_weights) {
        scoring.resource = term->resource;
        add_scores(&scoring, (struct scorer){measure_resource, WORST_TO_BEST},
                   schema_resource(schema, term->resource)->name, term->weight, ballot, terms);
    }
}
