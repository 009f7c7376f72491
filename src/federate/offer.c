#include "federate/offer.h"

#include <xxhash.h>

#include "base/text.h"
#include "schedule/steps.h"

enum {
    MOST_LOOKS = 256, /* into a line, past jobs that may not leave */
    SHORTEST_REST_MS = 500,
    LONGEST_REST_MS = 16000,
    QUEUE_PATIENCES = 60, /* after so many, one that queues comes home, in case another will do */
};

const char *const offer_verdict_names[] = {"never", "later", "now", "unsure"};

static bool is_stranded(struct scheduler *scheduler, const struct job *job)
{
    struct shape *shape = job->allocation.ticket.line->key.shape;
    shape_review(&scheduler->lines, shape);
    return scheduler->knows_all_hosts && !shape->prospects.count;
}

/* One that a host could be rented for is not left to queue elsewhere. */
static bool needs_a_peer(struct scheduler *scheduler, const struct job *job)
{
    const struct catalogue *catalogue = &scheduler->catalogue;
    return is_stranded(scheduler, job) &&
           !(catalogue->could_run && catalogue->could_run(catalogue->context, job));
}

static bool is_capped(const struct scheduler *scheduler, const struct line *line)
{
    bool is = line->key.shape->prospects.count;
    ARRAY_EACH (prospect, &line->key.shape->prospects) {
        const struct accounts *accounts = &scheduler->boards[prospect->group].accounts;
        is = is &&
             accounts_admit(accounts, &accounts->all[line->account], BOOK_PLANNED, &prospect->need)
                     .kind == OBSTACLE_CAP;
    }
    return is;
}

static bool may_leave(const struct scheduler *scheduler, const struct job *job)
{
    return job->state == JOB_WAITING && job->allocation.ticket.line &&
           !job->allocation.holds.count && trip_is_allowed(scheduler->governance, job);
}

bool offer_is_due(struct scheduler *scheduler, const struct overflow_settings *settings,
                  const struct job *job, int64_t now_ms)
{
    const struct ticket *ticket = &job->allocation.ticket;
    return may_leave(scheduler, job) && !scheduler->is_settling &&
           !(job->trip && (job->trip->is_asking || job->trip->ask_at_ms > now_ms)) &&
           (is_stranded(scheduler, job) || now_ms - ticket->since_ms >= settings->after_ms) &&
           !ticket->line->key.shape->fault && !is_capped(scheduler, ticket->line);
}

int64_t offer_first_due(struct scheduler *scheduler, const struct overflow_settings *settings,
                        const struct line *line, int64_t now_ms)
{
    int looks = 0;
    LIST_EACH (struct allocation, allocation, &line->tickets, ticket.link) {
        const struct job *job = job_of(allocation);
        if (may_leave(scheduler, job))
            return offer_is_due(scheduler, settings, job, now_ms) ? job->id : 0;
        if (++looks == MOST_LOOKS)
            break;
    }
    return 0;
}

struct rank {
    int64_t priority;
    int64_t id;
};

static int compare_ranks(const void *first, const void *second)
{
    const struct rank *a = first, *b = second;
    return a->priority != b->priority ? (a->priority < b->priority) - (a->priority > b->priority)
                                      : (a->id > b->id) - (a->id < b->id);
}

void offer_list_due(struct scheduler *scheduler, const struct overflow_settings *settings,
                    int64_t now_ms, job_ids *due)
{
    ARRAY(struct rank) ranks = {0};
    ARRAY_EACH (line, &scheduler->lines.all) {
        int64_t id = offer_first_due(scheduler, settings, *line, now_ms);
        if (id)
            ARRAY_PUSH(&ranks, (struct rank){(*line)->key.priority, id});
    }
    if (ranks.count)
        qsort(ranks.items, ranks.count, sizeof(*ranks.items), compare_ranks);
    due->count = 0;
    for (size_t i = 0; i < ranks.count && i < OFFER_MOST_DUE; i++)
        ARRAY_PUSH(due, ranks.items[i].id);
    ARRAY_FREE(&ranks);
}

/* Looking at the summaries costs little, so only asking in vain makes it rest for longer. */
static void rest(struct trip *trip, int64_t now_ms)
{
    if (trip->declined && trip->rest_ms < LONGEST_REST_MS)
        trip->rest_ms = trip->rest_ms ? 2 * trip->rest_ms : SHORTEST_REST_MS;
    trip->ask_at_ms = now_ms + (trip->declined ? trip->rest_ms : SHORTEST_REST_MS);
    trip_forget_offers(trip);
}

struct offer offer_next(struct scheduler *scheduler, const struct atlas *atlas,
                        const struct overflow_settings *settings, struct job *job, int64_t now_ms)
{
    struct trip *trip = trip_of(job);
    struct offer offer = {atlas_choose(atlas, &job->request, trip->declined, true)};
    if (offer.peer != ATLAS_NONE)
        return offer;
    if (needs_a_peer(scheduler, job)) {
        offer = (struct offer){
            atlas_choose(atlas, &job->request, trip->hopeless | trip->unsure, false), true};
        if (offer.peer != ATLAS_NONE)
            return offer;
        uint64_t out = trip->hopeless | atlas_barred(atlas, &job->request);
        if ((size_t)__builtin_popcountll(out) == settings->peers.count)
            trip_despair(scheduler, job, now_ms);
    }
    rest(trip, now_ms);
    return offer;
}

bool offer_hear(struct job *job, struct offer offer, enum offer_verdict verdict, const char *remark)
{
    if (verdict == OFFER_NOW || (verdict == OFFER_LATER && offer.will_queue))
        return true;
    struct trip *trip = trip_of(job);
    uint64_t bit = UINT64_C(1) << offer.peer;
    trip->declined |= bit;
    trip->hopeless |= verdict == OFFER_NEVER ? bit : 0;
    trip->unsure |= verdict == OFFER_UNSURE ? bit : 0;
    free(trip->remark);
    trip->remark = text_copy(remark);
    return false;
}

void offer_encode_terms(const struct job *job, struct buffer *out)
{
    char word[] = "offer";
    char *command = word;
    struct request terms = job->request;
    terms.name = word;
    terms.labels = terms.workdir = terms.namespace = NULL;
    terms.command.items = &command;
    terms.command.count = 1;
    request_encode(&terms, out);
}

void offer_encode_request(const struct job *job, const struct overflow_settings *settings,
                          int64_t now_ms, struct buffer *out)
{
    struct request request = job->request;
    request.namespace = NULL;
    request.wait_limit_ms = settings->patience_ms * (job->trip->will_queue ? QUEUE_PATIENCES : 1);
    if (job->request.wait_limit_ms != REQUEST_UNSET && !job->attempt) {
        int64_t left_ms = job->submitted_at_ms + job->request.wait_limit_ms - now_ms;
        if (left_ms < request.wait_limit_ms)
            request.wait_limit_ms = left_ms > 0 ? left_ms : 0;
    }
    request_encode(&request, out);
}

/* Its own share, taken back from a borrower, is as good as idle room. */
static bool could_start(struct scheduler *scheduler, const struct job *job,
                        const struct shape *shape, const struct prospect *prospect)
{
    struct board *board = &scheduler->boards[prospect->group];
    const struct account *leaf = accounts_of(&board->accounts, job->allocation.consumer);
    enum obstacle_kind obstacle =
        accounts_admit(&board->accounts, leaf, BOOK_PLANNED, &prospect->need).kind;
    enum asset asset = assets_mainstay(&prospect->need);
    if (obstacle != OBSTACLE_CAP &&
        (double)(account_load(leaf, asset) + prospect->need.of[asset]) +
                leaf->waiting[asset == ASSET_GPU ? BUNDLE_DEVICES : BUNDLE_PLAIN][asset] <=
            (double)leaf->terms.own.of[asset])
        return true;
    struct search search = {&scheduler->fleet, &shape->demand, HORIZON_NOW,
                            .widest = prospect->widest};
    struct choice choice = {0};
    bool could =
        !obstacle &&
        (job->request.preemptible ||
         !accounts_admit(&board->accounts, leaf, BOOK_UNPREEMPTIBLE, &prospect->need).kind) &&
        place_choose_in(&search, board->pool, &choice);
    choice_free(&choice);
    return could;
}

enum offer_verdict offer_judge(struct scheduler *scheduler, struct job *job, int64_t now_ms,
                               struct error *why)
{
    if (!scheduler_check(scheduler, job, now_ms, why) || !scheduler_allow(scheduler, job, why))
        return OFFER_NEVER;
    scheduler_survey(scheduler);
    scheduler_profile(scheduler, job);
    struct buffer reason = {0};
    bool is_hopeless = scheduler_is_hopeless(scheduler, job, &reason);
    error_fill(why, ERROR_UNPLACEABLE, "%s",
               is_hopeless ? buffer_text(&reason) : "it has no room for it now");
    buffer_free(&reason);
    const struct shape *shape = scheduler_shape(scheduler, job, false);
    if (is_hopeless || !shape->prospects.count)
        return is_hopeless && scheduler->knows_all_hosts ? OFFER_NEVER : OFFER_UNSURE;
    ARRAY_EACH (prospect, &shape->prospects) {
        if (could_start(scheduler, job, shape, prospect))
            return OFFER_NOW;
    }
    return OFFER_LATER;
}

bool offer_remembers_since(const struct scheduler *scheduler, int64_t mark)
{
    const struct job_table *jobs = &scheduler->jobs;
    int64_t last = scheduler_last_id(scheduler);
    if (mark < 0 || mark > last || (uint64_t)(last - mark) > jobs->count)
        return false;
    return mark == last || jobs->items[jobs->count - (size_t)(last - mark)]->id == mark + 1;
}

int64_t offer_digest_news(struct slice news)
{
    static const char *const keys[] = {"state", "attempt", "members", "swapped"};
    uint64_t digest = 0;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        struct slice value = msgpack_get(news, keys[i]);
        digest = XXH64(value.data, value.size, digest);
    }
    return (int64_t)(digest >> 1);
}
