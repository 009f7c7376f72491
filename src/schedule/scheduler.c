#include "schedule/scheduler.h"

#include <assert.h>
#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "schedule/transition.h"

void scheduler_init(struct scheduler *scheduler, struct ontology *ontology,
                    const struct consumer_tree *consumers)
{
    *scheduler = (struct scheduler){.consumers = consumers};
    fleet_init(&scheduler->fleet, ontology);
    list_init(&scheduler->queue);
    list_init(&scheduler->active);
}

void scheduler_free(struct scheduler *scheduler)
{
    ARRAY_EACH (job, &scheduler->jobs)
        job_destroy(*job);
    ARRAY_FREE(&scheduler->jobs);
    ARRAY_FREE(&scheduler->effects);
    map_free(&scheduler->jobs_by_key);
    fleet_free(&scheduler->fleet);
}

static int compare_id(const void *id, const void *job)
{
    int64_t a = *(const int64_t *)id;
    int64_t b = (*(struct job *const *)job)->id;
    return (a > b) - (a < b);
}

struct job *scheduler_find(const struct scheduler *scheduler, int64_t id)
{
    if (scheduler->jobs.count == 0)
        return NULL;
    struct job **found = bsearch(&id, scheduler->jobs.items, scheduler->jobs.count,
                                 sizeof(*scheduler->jobs.items), compare_id);
    return found ? *found : NULL;
}

int64_t scheduler_last_id(const struct scheduler *scheduler)
{
    return scheduler->jobs.count ? scheduler->jobs.items[scheduler->jobs.count - 1]->id : 0;
}

void scheduler_restore(struct scheduler *scheduler, struct job *job)
{
    assert(job->id > scheduler_last_id(scheduler));
    ARRAY_PUSH(&scheduler->jobs, job);
    if (job->submission_key)
        map_put(&scheduler->jobs_by_key, slice_of(job->submission_key), job);
    if (job_has_ended(job))
        return;
    job->ticket.consumer =
        consumer_tree_leaf(scheduler->consumers, slice_of(job_consumer(job)), &(struct error){0});
    job->ticket.priority = job->request.priority;
    job->ticket.arrival = job->id;
    if (job->state == JOB_WAITING)
        queue_insert(&scheduler->queue, &job->ticket);
    else
        list_append(&scheduler->active, &job->ticket.link);
}

static int64_t or_zero(int64_t amount)
{
    return amount == REQUEST_UNSET ? 0 : amount;
}

/* Fails if the job names a consumer, resource or host that is not known. For a job from the store
 * that can change, so it waits rather than fails. */
static bool demand_of(const struct scheduler *scheduler, struct job *job, struct demand *demand,
                      struct error *error)
{
    const struct request *request = &job->request;
    if (!job->ticket.consumer &&
        !consumer_tree_leaf(scheduler->consumers, slice_of(job_consumer(job)), error))
        return false;
    if (request->resreq && !job->resreq) {
        size_t offset;
        struct slice text = slice_of(request->resreq);
        job->resreq = resreq_compile(text, scheduler->fleet.ontology, &offset, error);
        if (!job->resreq) {
            resreq_show_fault(text, offset, error);
            return error_prefix(error, "resreq");
        }
    }
    bool named = request->cpu_milli != REQUEST_UNSET;
    *demand = (struct demand){
        .members = request->members,
        .cpu_milli = named ? request->cpu_milli : 1000,
        .bind = named && request->cpu_milli % 1000 == 0,
        .mem_bytes = or_zero(request->mem_bytes),
        .gpu_milli = or_zero(request->gpu_milli),
        .gpu_mem_bytes = or_zero(request->gpu_mem_bytes),
        .resreq = job->resreq,
    };
    return true;
}

/* A host that has only just gone down may come back able to do what none of the others can. */
static bool knows_all_hosts(const struct fleet *fleet, int64_t now_ms)
{
    bool any = false;
    ARRAY_EACH (machine, &fleet->machines) {
        if (*machine && !(*machine)->up &&
            now_ms - (*machine)->down_since_ms < SCHEDULER_LOST_AFTER_MS && (*machine)->boot_id)
            return false;
        any |= *machine && (*machine)->up;
    }
    return any;
}

/* When the job gives up, or INT64_MAX. A job that has once started has met its limit. */
static int64_t deadline_of(const struct job *job)
{
    bool limited = job->request.wait_limit_ms != REQUEST_UNSET && job->attempt == 0;
    return limited ? job->submitted_at_ms + job->request.wait_limit_ms : INT64_MAX;
}

static void expect(struct scheduler *scheduler, int64_t deadline_ms)
{
    if (deadline_ms < scheduler->next_tick_ms)
        scheduler->next_tick_ms = deadline_ms;
}

/* Refuses a waiting job that could never run. While some host is not known, it is asked again. */
static void vet(struct scheduler *scheduler, struct job *job, int64_t now_ms)
{
    struct demand demand;
    job->unvetted = !knows_all_hosts(&scheduler->fleet, now_ms);
    if (job->unvetted || !demand_of(scheduler, job, &demand, &(struct error){0}) ||
        place_fits(&scheduler->fleet, &demand, FIT_EVER))
        return;
    struct buffer reason = {0};
    buffer_append_text(&reason, "no known host could ever run it: it ");
    place_explain(&scheduler->fleet, &demand, FIT_EVER, &reason);
    transition_end(scheduler, job, JOB_REFUSED, buffer_take(&reason), now_ms);
}

bool scheduler_submit(struct scheduler *scheduler, struct job *job, int64_t now_ms,
                      struct error *error)
{
    struct demand demand;
    if (!demand_of(scheduler, job, &demand, error))
        return false;
    job->id = scheduler_last_id(scheduler) + 1;
    job->submitted_at_ms = now_ms;
    scheduler_restore(scheduler, job);
    transition_emit(scheduler, EFFECT_SUBMITTED, job);
    transition_emit(scheduler, EFFECT_CHANGED, job);
    vet(scheduler, job, now_ms);
    if (job->state == JOB_WAITING) {
        scheduler->queue_is_stale |= scheduler->newcomer != NULL;
        scheduler->newcomer = job;
    }
    return true;
}

void scheduler_cancel(struct scheduler *scheduler, struct job *job, enum stop_mode mode,
                      int64_t now_ms)
{
    if (job->state == JOB_WAITING)
        transition_end(scheduler, job, JOB_CANCELLED, text_copy("it had not started"), now_ms);
    else if (job_is_active(job))
        transition_stop(
            scheduler, job, JOB_CANCELLED,
            text_copy(mode == STOP_INTERRUPT ? "it was interrupted" : "it was asked to stop"),
            mode);
}

static bool fits_now(const struct scheduler *scheduler, struct job *job, struct demand *demand)
{
    struct error ignored;
    return demand_of(scheduler, job, demand, &ignored) &&
           place_fits(&scheduler->fleet, demand, FIT_NOW);
}

static void give_up_if_late(struct scheduler *scheduler, struct job *job, int64_t now_ms)
{
    if (now_ms < deadline_of(job)) {
        expect(scheduler, deadline_of(job));
        return;
    }
    struct buffer reason = {0};
    buffer_append_text(&reason, "passed its wait limit of ");
    units_format_duration(&reason, job->request.wait_limit_ms);
    if (fits_now(scheduler, job, &(struct demand){0})) {
        buffer_append_text(&reason, " before it could be started");
    } else {
        buffer_append_text(&reason, ": it ");
        scheduler_explain(scheduler, job, &reason);
    }
    transition_end(scheduler, job, JOB_REFUSED, buffer_take(&reason), now_ms);
}

static void give_up_silent_members(struct scheduler *scheduler, struct job *job, int64_t now_ms)
{
    ARRAY_EACH (member, &job->allocation.members) {
        const struct machine *machine = member->grant.machine;
        if (member->ended || machine->up ||
            now_ms - machine->down_since_ms < SCHEDULER_LOST_AFTER_MS)
            continue;
        struct member_id id = {job->id, job->attempt, member - job->allocation.members.items};
        struct member_report end =
            member_report_end(id, MEMBER_LOST, 0, "was lost when %s fell silent", machine->name);
        transition_member_ended(scheduler, &end, now_ms);
    }
}

void scheduler_tick(struct scheduler *scheduler, int64_t now_ms)
{
    scheduler->next_tick_ms = now_ms + SCHEDULER_TICK_MS;
    scheduler->queue_is_stale = true;
    LIST_EACH (struct job, job, &scheduler->active, ticket.link)
        give_up_silent_members(scheduler, job, now_ms);
    LIST_EACH (struct job, job, &scheduler->queue, ticket.link) {
        if (job->unvetted && job->attempt == 0)
            vet(scheduler, job, now_ms);
        if (job->state == JOB_WAITING)
            give_up_if_late(scheduler, job, now_ms);
    }
}

static bool try_start(struct scheduler *scheduler, struct job *job, int64_t now_ms)
{
    struct demand demand;
    /* Its limit may have passed with no tick, as while the broker was down. */
    if (now_ms > deadline_of(job) || !fits_now(scheduler, job, &demand))
        return false;
    transition_start(scheduler, job, &demand, now_ms);
    return true;
}

/* Every member needs some CPU, so without any the rest of the queue need not be tried. */
static bool has_any_room(const struct scheduler *scheduler)
{
    return place_fits(&scheduler->fleet, &(struct demand){.members = 1, .cpu_milli = 1}, FIT_NOW);
}

void scheduler_cycle(struct scheduler *scheduler, int64_t now_ms)
{
    struct job *newcomer = scheduler->newcomer;
    if (scheduler->queue_is_stale && has_any_room(scheduler)) {
        LIST_EACH (struct job, job, &scheduler->queue, ticket.link) {
            if (try_start(scheduler, job, now_ms) && !has_any_room(scheduler))
                break;
        }
    }
    if (newcomer && newcomer->state == JOB_WAITING && !try_start(scheduler, newcomer, now_ms))
        give_up_if_late(scheduler, newcomer, now_ms);
    scheduler->newcomer = NULL;
    scheduler->queue_is_stale = false;
}

static void explain_wait(const struct scheduler *scheduler, struct job *job, struct buffer *out)
{
    struct demand demand;
    struct error error;
    if (!demand_of(scheduler, job, &demand, &error))
        buffer_printf(out, "is no longer valid: %s", error.message);
    else if (place_fits(&scheduler->fleet, &demand, FIT_NOW))
        buffer_append_text(out, "fits now, and starts within a second");
    else
        place_explain(&scheduler->fleet, &demand, FIT_NOW, out);
    if (job->reason)
        buffer_printf(out, " (attempt %" PRId64 " %s)", job->attempt, job->reason);
}

void scheduler_explain(const struct scheduler *scheduler, struct job *job, struct buffer *out)
{
    if (job->state == JOB_WAITING)
        explain_wait(scheduler, job, out);
    else if (job->reason)
        buffer_append_text(out, job->reason);
}
