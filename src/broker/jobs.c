#include "broker/jobs.h"

#include <inttypes.h>

#include "base/text.h"
#include "broker/overflow.h"
#include "broker/step.h"
#include "broker/subject.h"
#include "os/clock.h"
#include "schedule/swap.h"
#include "schedule/trip.h"

/* The calls that wait for one job or array. The broker's `job_waits` maps to these from ids, with
 * an array's negated. */
struct job_waits {
    int64_t id;
    struct list all;
};

struct job_wait {
    struct list link;
    struct job_waits *group;
    struct call *call;
    int64_t attempt;
};

static bool find(const struct broker *broker, struct slice params, struct subject *subject,
                 struct error *error)
{
    return subject_find(broker, msgpack_get_bytes(params, "id"), subject, error);
}

static enum call_outcome answer_with(struct call *call, struct subject subject)
{
    subject_describe(call->broker, subject,
                     principal_stands_for(&call->principal, subject.job->user), &call->result);
    return CALL_ANSWERED;
}

struct job *jobs_named(struct broker *broker, struct slice params, struct error *error)
{
    struct subject subject;
    if (!find(broker, params, &subject, error))
        return NULL;
    if (!subject.array)
        return subject.job;
    error_invalid(error,
                  "a%" PRId64 " is an array; name one of its jobs, as in a%" PRId64 ".%" PRId64,
                  subject.array->id, subject.array->id, subject.job->after.array_index);
    return NULL;
}

enum call_outcome jobs_list(struct call *call, struct slice params, struct error *error)
{
    struct broker *broker = call->broker;
    int64_t first = 1;
    int64_t last = scheduler_last_id(&broker->scheduler);
    if (msgpack_get(params, "id").size) {
        struct subject only;
        if (!find(broker, params, &only, error))
            return CALL_FAILED;
        first = only.job->id;
        last = first + subject_size(only) - 1;
    }
    ARRAY_EACH (job, &broker->scheduler.jobs) {
        if ((*job)->id >= first && (*job)->id <= last)
            subject_describe(broker, (struct subject){*job}, false, &call->items);
    }
    return CALL_ANSWERED;
}

enum call_outcome jobs_get(struct call *call, struct slice params, struct error *error)
{
    struct subject subject;
    return find(call->broker, params, &subject, error) ? answer_with(call, subject) : CALL_FAILED;
}

static bool is_over(struct subject subject, int64_t attempt)
{
    return subject.array ? !subject.array->live
                         : job_has_ended(subject.job) || trip_shown_attempt(subject.job) > attempt;
}

enum call_outcome jobs_cancel(struct call *call, struct slice params, struct error *error)
{
    struct scheduler *scheduler = &call->broker->scheduler;
    struct subject subject;
    if (!find(call->broker, params, &subject, error))
        return CALL_FAILED;
    if (subject.job->guest.role && !job_has_ended(subject.job))
        return error_invalid(error,
                             "job %" PRId64 " stands for %s in Kubernetes; delete that there",
                             subject.job->id, subject.job->request.name);
    int64_t now_ms = clock_wall_ms();
    if (!is_over(subject, INT64_MAX))
        call_describe(call, "job %s, of %s", TEXT_SHOWN(msgpack_get_bytes(params, "id")),
                      subject.job->user);
    for (int64_t i = 0; i < subject_size(subject); i++) {
        struct job *job = scheduler_find(scheduler, subject.job->id + i);
        if (trip_peer(job) && !job_has_ended(job))
            trip_cancel(scheduler, job, stop_mode_decode(params));
        else
            scheduler_cancel(scheduler, job, stop_mode_decode(params), now_ms);
    }
    step_run(call->broker, now_ms);
    return answer_with(call, subject);
}

enum call_outcome jobs_resume(struct call *call, struct slice params, struct error *error)
{
    struct scheduler *scheduler = &call->broker->scheduler;
    struct subject subject;
    if (!find(call->broker, params, &subject, error))
        return CALL_FAILED;
    if (subject.job->replica.service)
        return error_invalid(
            error, "job %" PRId64 " is an instance of the service %s; send that a request",
            subject.job->id, subject.job->request.name);
    if (!subject.array && job_has_ended(subject.job))
        return error_invalid(error, "job %" PRId64 " has ended; submit it again", subject.job->id);
    if (!subject.array && trip_peer(subject.job))
        return error_invalid(error, "job %" PRId64 " has overflowed to %s; wake it there",
                             subject.job->id, trip_peer(subject.job));
    int64_t now_ms = clock_wall_ms();
    call_describe(call, "job %s, of %s", TEXT_SHOWN(msgpack_get_bytes(params, "id")),
                  subject.job->user);
    for (int64_t i = 0; i < subject_size(subject); i++)
        swap_wake(scheduler, scheduler_find(scheduler, subject.job->id + i), now_ms);
    step_run_now(call->broker, now_ms);
    return answer_with(call, subject);
}

static struct slice key_of(const int64_t *id)
{
    return (struct slice){(const char *)id, sizeof(*id)};
}

static int64_t id_of(struct subject subject)
{
    return subject.array ? -subject.array->id : subject.job->id;
}

static void end_wait(struct call *call)
{
    struct job_wait *wait = call->deferral_state;
    list_remove(&wait->link);
    if (list_is_empty(&wait->group->all)) {
        map_remove(&call->broker->job_waits, key_of(&wait->group->id));
        free(wait->group);
    }
    free(wait);
}

static enum call_outcome defer(struct call *call, int64_t id, int64_t attempt)
{
    static const struct call_deferral deferral = {.abandoned = end_wait};
    struct job_waits *group = map_get(&call->broker->job_waits, key_of(&id));
    if (!group) {
        group = MEMORY_NEW(struct job_waits);
        group->id = id;
        list_init(&group->all);
        map_put(&call->broker->job_waits, key_of(&group->id), group);
    }
    struct job_wait *wait = MEMORY_NEW(struct job_wait);
    *wait = (struct job_wait){.group = group, .call = call, .attempt = attempt};
    list_append(&group->all, &wait->link);
    call_defer(call, &deferral, wait);
    return CALL_DEFERRED;
}

enum call_outcome jobs_wait(struct call *call, struct slice params, struct error *error)
{
    struct subject subject;
    if (!find(call->broker, params, &subject, error))
        return CALL_FAILED;
    int64_t attempt = msgpack_get_int(params, "attempt", INT64_MAX);
    return is_over(subject, attempt) ? answer_with(call, subject)
                                     : defer(call, id_of(subject), attempt);
}

enum call_outcome jobs_await_change(struct call *call, const struct job *job)
{
    return defer(call, job->id, -1);
}

typedef ARRAY(struct call *) call_array;

/* Ending a wait may free its group, so the calls are gathered first. */
static void gather(call_array *calls, const struct job_waits *group, struct subject subject)
{
    LIST_EACH (struct job_wait, wait, &group->all, link) {
        if (is_over(subject, wait->attempt))
            ARRAY_PUSH(calls, wait->call);
    }
}

static void wake(struct broker *broker, struct subject subject)
{
    int64_t id = id_of(subject);
    const struct job_waits *group = map_get(&broker->job_waits, key_of(&id));
    if (!group)
        return;
    call_array calls = {0};
    gather(&calls, group, subject);
    ARRAY_EACH (call, &calls) {
        end_wait(*call);
        answer_with(*call, subject);
        call_finish(*call);
    }
    ARRAY_FREE(&calls);
}

void jobs_wake(struct broker *broker, int64_t id)
{
    struct job *job = scheduler_find(&broker->scheduler, id);
    overflow_note_job(broker, job);
    wake(broker, (struct subject){job});
    if (job->after.array)
        wake(broker, subject_around(job, &broker->scheduler));
}
