#include "schedule/scheduler.h"

#include "base/text.h"
#include "request/spec_names.h"
#include "schedule/swap.h"
#include "schedule/transition.h"
#include "schedule/trip.h"

enum {
    INTERACTIVE_IDLE_MS = 60 * 60 * 1000
};

static void open_boards(struct scheduler *scheduler)
{
    size_t count = scheduler->governance->groups.count;
    scheduler->boards = memory_zeroed(count, sizeof(*scheduler->boards));
    for (uint32_t group = 0; group < count; group++)
        board_init(&scheduler->boards[group], &scheduler->fleet, group);
    lines_init(&scheduler->lines, &scheduler->fleet);
}

static void close_boards(struct scheduler *scheduler)
{
    ARRAY_EACH (job, &scheduler->jobs)
        scheduler_detach(*job);
    lines_free(&scheduler->lines);
    for (size_t group = 0; group < scheduler->governance->groups.count; group++)
        board_free(&scheduler->boards[group]);
    free(scheduler->boards);
}

void scheduler_init(struct scheduler *scheduler, struct ontology *ontology,
                    const struct governance *governance)
{
    *scheduler = (struct scheduler){
        .governance = governance,
        .wakes_at_ms = INT64_MAX,
        .drifts_at_ms = INT64_MAX,
        .next_deadline_ms = INT64_MAX,
        .next_idle_ms = INT64_MAX,
        .next_review_ms = INT64_MAX,
        .era = 1,
        .lap = 1,
    };
    list_init(&scheduler->holding);
    list_init(&scheduler->limited);
    list_init(&scheduler->idling);
    list_init(&scheduler->swapped);
    fleet_init(&scheduler->fleet, ontology, governance);
    open_boards(scheduler);
}

void scheduler_free(struct scheduler *scheduler)
{
    close_boards(scheduler);
    retention_free(scheduler);
    ARRAY_FREE(&scheduler->effects);
    ARRAY_FREE(&scheduler->failed);
    ARRAY_FREE(&scheduler->unsaved_hosts);
    ARRAY_FREE(&scheduler->found);
    ARRAY_FREE(&scheduler->kin);
    after_book_free(&scheduler->after);
    fleet_free(&scheduler->fleet);
}

static int compare_starts(const void *first, const void *second)
{
    const struct job *a = *(struct job *const *)first;
    const struct job *b = *(struct job *const *)second;
    int64_t a_ms = job_is_active(a) ? job_placed_at_ms(a) : INT64_MAX;
    int64_t b_ms = job_is_active(b) ? job_placed_at_ms(b) : INT64_MAX;
    return a_ms != b_ms ? (a_ms > b_ms) - (a_ms < b_ms) : (a->id > b->id) - (a->id < b->id);
}

typedef ARRAY(struct job *) live_jobs;

static live_jobs list_by_start(const struct scheduler *scheduler)
{
    live_jobs live = {0};
    ARRAY_EACH (job, &scheduler->jobs) {
        if (!job_has_ended(*job))
            ARRAY_PUSH(&live, *job);
    }
    if (live.count)
        qsort((void *)live.items, live.count, sizeof(*live.items), compare_starts);
    return live;
}

void scheduler_govern(struct scheduler *scheduler, const struct governance *governance,
                      int64_t now_ms)
{
    struct buffer history = {0};
    scheduler_advance(scheduler, now_ms);
    scheduler_encode_history(scheduler, &history);
    close_boards(scheduler);
    scheduler->governance = governance;
    scheduler->era++;
    fleet_regroup(&scheduler->fleet, governance);
    open_boards(scheduler);
    scheduler_restore_history(scheduler, buffer_slice(&history));
    buffer_free(&history);
    scheduler_read_hosts(scheduler);
    live_jobs live = list_by_start(scheduler);
    ARRAY_EACH (job, &live) {
        /* It may have been kept only for a peer or a template. */
        (*job)->is_unvetted |= (*job)->had_hope && !trip_peer(*job);
        scheduler->has_unvetted |= (*job)->is_unvetted;
        scheduler_attach(scheduler, *job);
    }
    ARRAY_FREE(&live);
    fleet_stir_all(&scheduler->fleet);
}

void scheduler_sort_boards(struct scheduler *scheduler)
{
    live_jobs live = list_by_start(scheduler);
    ARRAY_EACH (job, &live) {
        if ((*job)->allocation.board)
            board_note_newest(&(*job)->allocation, INT64_MIN);
    }
    ARRAY_FREE(&live);
    scheduler->is_unsorted = false;
}

static void add(struct scheduler *scheduler, struct job *job)
{
    after_enter(scheduler, job);
    retention_add(scheduler, job);
}

bool scheduler_restore(struct scheduler *scheduler, struct job *job, int64_t now_ms)
{
    scheduler->now_ms = scheduler->fleet.now_ms = now_ms;
    add(scheduler, job);
    scheduler->is_settling |= job_is_active(job);
    scheduler->settled_count = 0;
    scheduler->is_unsorted |= job_is_active(job);
    job->idle_since_ms = now_ms;
    return job_has_ended(job) || scheduler_attach(scheduler, job);
}

bool scheduler_check(struct scheduler *scheduler, struct job *job, int64_t now_ms,
                     struct error *error)
{
    if (!consumer_tree_resolve(scheduler->governance->consumers, &job->request, error) ||
        !spec_resolve_names(&job->request, ontology_schema(scheduler->fleet.ontology), NULL,
                            &(const char *){NULL}, error) ||
        !consumer_tree_leaf(scheduler->governance->consumers, slice_of(job_consumer(job)), error))
        return false;
    scheduler_advance(scheduler, now_ms);
    scheduler_read_hosts(scheduler);
    const struct shape *shape = scheduler_shape(scheduler, job, false);
    if (shape->fault)
        return error_invalid(error, "%s", shape->fault);
    if (job->request.members >= shape->demand.members)
        return true;
    job->request.members = shape->demand.members; /* its resReq's terms count them */
    return request_check(&job->request, &(const char *){NULL}, error) &&
           scheduler_check(scheduler, job, now_ms, error);
}

bool scheduler_allow(const struct scheduler *scheduler, struct job *job, struct error *refusal)
{
    struct request *request = &job->request;
    const struct consumer *consumer =
        consumer_tree_find(scheduler->governance->consumers, slice_of(job_consumer(job)));
    if (job->guest.role) {
        request->priority = allowance_bound_priority(&consumer->allowance, request->priority);
        return true;
    }
    bool is_allowed = allowance_apply(&consumer->allowance, request, refusal);
    if (request_spec(request)->workload.type == JOB_TYPE_INTERACTIVE && request_has_gpus(request) &&
        request->idle_limit_ms == REQUEST_UNSET)
        request->idle_limit_ms = INTERACTIVE_IDLE_MS;
    return is_allowed;
}

bool scheduler_submit(struct scheduler *scheduler, struct job *job, int64_t now_ms,
                      struct error *error)
{
    if (!scheduler_check(scheduler, job, now_ms, error))
        return false;
    struct error refusal;
    bool is_allowed = scheduler_allow(scheduler, job, &refusal);
    job->id = scheduler_last_id(scheduler) + 1;
    job->submitted_at_ms = job->allocation.ticket.since_ms = now_ms;
    scheduler->era++;
    add(scheduler, job);
    scheduler_attach(scheduler, job);
    transition_emit(scheduler, EFFECT_SUBMITTED, job);
    transition_emit(scheduler, EFFECT_CHANGED, job);
    if (!is_allowed)
        transition_end(scheduler, job, JOB_REFUSED, text_copy(refusal.message), now_ms);
    else if (!job->guest.role)
        scheduler_vet(scheduler, job);
    return true;
}

void scheduler_cancel(struct scheduler *scheduler, struct job *job, enum stop_mode mode,
                      int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    scheduler->era += !job_has_ended(job);
    if (job->state == JOB_WAITING)
        transition_end(scheduler, job, JOB_CANCELLED, text_copy("it had not started"), now_ms);
    else if (job_is_active(job))
        transition_stop(
            scheduler, job, JOB_CANCELLED,
            text_copy(mode == STOP_INTERRUPT ? "it was interrupted" : "it was asked to stop"),
            mode);
}

void scheduler_tick(struct scheduler *scheduler, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    scheduler_watch_hosts(scheduler);
    scheduler_stop_idle(scheduler);
    LIST_EACH (struct job, job, &scheduler->swapped, watch_link) {
        if (job_is_swapped(job))
            swap_review(scheduler, job);
    }
    if (!scheduler->has_unvetted || !scheduler->knows_all_hosts)
        return;
    scheduler->has_unvetted = false;
    ARRAY_EACH (job, &scheduler->jobs) {
        if ((*job)->is_unvetted && (*job)->state == JOB_WAITING && !(*job)->attempt)
            scheduler_vet(scheduler, *job);
    }
}
