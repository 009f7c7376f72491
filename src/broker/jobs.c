#include "broker/jobs.h"

#include "base/text.h"
#include "base/units.h"
#include "broker/step.h"
#include "os/clock.h"
#include "schedule/launch.h"

enum {
    MAX_KEY_BYTES = 128
};

/* The calls that wait for one job; the broker's `job_waits` maps ids to these. */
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

static void describe(struct broker *broker, struct job *job, bool in_full, struct buffer *out)
{
    struct buffer reason = {0};
    scheduler_explain(&broker->scheduler, job, &reason);
    struct msgpack_open map = job_describe(job, buffer_text(&reason), out);
    buffer_free(&reason);
    if (!in_full)
        return;
    request_encode(&job->request, msgpack_field(map, "request"));
    msgpack_put_bool(msgpack_field(map, "borrowing"),
                     scheduler_is_borrowing(&broker->scheduler, job));
    struct resreq *resreq = job->request.resreq && !job_has_ended(job)
                                ? resreq_compile(slice_of(job->request.resreq), broker->ontology,
                                                 &(size_t){0}, &(struct error){0})
                                : NULL;
    const char *section = resreq ? resreq_other_section(resreq) : NULL;
    if (section) {
        char *warning = text_format("only select and order take effect in this version; the "
                                    "resReq's %s was checked, but does nothing",
                                    section);
        msgpack_put_text(msgpack_field(map, "warning"), warning);
        free(warning);
    }
    resreq_destroy(resreq);
}

static enum call_outcome answer_with(struct call *call, struct job *job)
{
    describe(call->broker, job, true, &call->result);
    return CALL_ANSWERED;
}

struct job *jobs_named(struct broker *broker, struct slice params, struct error *error)
{
    struct slice name = msgpack_get_bytes(params, "id");
    int64_t id = scheduler_last_id(&broker->scheduler);
    bool last = slice_is(name, "last");
    struct job *job = last || units_parse_integer(name, 1, INT64_MAX, &id, error)
                          ? scheduler_find(&broker->scheduler, id)
                          : NULL;
    if (!job && last)
        error_set(error, ERROR_NOT_FOUND, "there is no job yet; start one with `tutti run`");
    else if (!job)
        error_set(error, ERROR_NOT_FOUND, "there is no job '%s'; `tutti jobs` lists them",
                  TEXT_SHOWN(name));
    return job;
}

static bool read_submission(struct broker *broker, struct job *job, struct slice params,
                            struct error *error)
{
    struct slice environment = msgpack_get(params, "env");
    struct slice key = msgpack_get(params, "key");
    job->submission_key = msgpack_copy_text(key);
    size_t key_size = msgpack_bytes(key).size;
    if (!msgpack_is(key, MSGPACK_NIL) &&
        (key_size == 0 || key_size > MAX_KEY_BYTES || strlen(job->submission_key) != key_size))
        return error_invalid(error, "key: write a string of 1 to %d bytes", MAX_KEY_BYTES);
    return request_decode(&job->request, msgpack_get(params, "request"), error) &&
           launch_check_environment(environment, error) &&
           (secret_seal(&broker->environment_key, environment, &job->environment) ||
            error_set(error, ERROR_FAILED, "OpenSSL could not encrypt the job's environment"));
}

static const char *name_of_submitter(struct broker *broker, struct principal principal)
{
    if (!broker->last_submitter_name || broker->last_submitter != principal.user) {
        free(broker->last_submitter_name);
        broker->last_submitter = principal.user;
        broker->last_submitter_name = principal_name_of_user(principal.user);
    }
    return broker->last_submitter_name;
}

enum call_outcome jobs_submit(struct call *call, struct slice params, struct error *error)
{
    struct broker *broker = call->broker;
    struct job *job = map_get(&broker->scheduler.jobs_by_key, msgpack_get_bytes(params, "key"));
    if (job)
        return answer_with(call, job);
    job = job_create();
    job->user = text_copy(name_of_submitter(broker, call->principal));
    int64_t now_ms = clock_wall_ms();
    if (!read_submission(broker, job, params, error) ||
        !scheduler_submit(&broker->scheduler, job, now_ms, error)) {
        job_destroy(job);
        return CALL_FAILED;
    }
    step_run(broker, now_ms);
    return answer_with(call, job);
}

enum call_outcome jobs_list(struct call *call, struct slice params, struct error *error)
{
    (void)params;
    (void)error;
    ARRAY_EACH (job, &call->broker->scheduler.jobs)
        describe(call->broker, *job, false, &call->items);
    return CALL_ANSWERED;
}

enum call_outcome jobs_get(struct call *call, struct slice params, struct error *error)
{
    struct job *job = jobs_named(call->broker, params, error);
    return job ? answer_with(call, job) : CALL_FAILED;
}

enum call_outcome jobs_cancel(struct call *call, struct slice params, struct error *error)
{
    struct job *job = jobs_named(call->broker, params, error);
    if (!job)
        return CALL_FAILED;
    int64_t now_ms = clock_wall_ms();
    scheduler_cancel(&call->broker->scheduler, job, stop_mode_decode(params), now_ms);
    step_run(call->broker, now_ms);
    return answer_with(call, job);
}

static struct slice key_of(const int64_t *id)
{
    return (struct slice){(const char *)id, sizeof(*id)};
}

static bool is_over(const struct job *job, int64_t attempt)
{
    return job_has_ended(job) || job->attempt > attempt;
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

enum call_outcome jobs_wait(struct call *call, struct slice params, struct error *error)
{
    static const struct call_deferral deferral = {.abandoned = end_wait};
    struct job *job = jobs_named(call->broker, params, error);
    if (!job)
        return CALL_FAILED;
    int64_t attempt = msgpack_get_int(params, "attempt", INT64_MAX);
    if (is_over(job, attempt))
        return answer_with(call, job);
    struct job_waits *group = map_get(&call->broker->job_waits, key_of(&job->id));
    if (!group) {
        group = MEMORY_NEW(struct job_waits);
        group->id = job->id;
        list_init(&group->all);
        map_put(&call->broker->job_waits, key_of(&group->id), group);
    }
    struct job_wait *wait = MEMORY_NEW(struct job_wait);
    *wait = (struct job_wait){.group = group, .call = call, .attempt = attempt};
    list_append(&group->all, &wait->link);
    call_defer(call, &deferral, wait);
    return CALL_DEFERRED;
}

typedef ARRAY(struct call *) call_array;

/* Ending a wait may free its group, so the calls are gathered first. With no job, it takes all. */
static void gather(call_array *calls, const struct job_waits *group, const struct job *job)
{
    LIST_EACH (struct job_wait, wait, &group->all, link) {
        if (!job || is_over(job, wait->attempt))
            ARRAY_PUSH(calls, wait->call);
    }
}

void jobs_wake(struct broker *broker, int64_t id)
{
    const struct job_waits *group = map_get(&broker->job_waits, key_of(&id));
    if (!group)
        return;
    struct job *job = scheduler_find(&broker->scheduler, id);
    call_array calls = {0};
    gather(&calls, group, job);
    ARRAY_EACH (call, &calls) {
        end_wait(*call);
        answer_with(*call, job);
        call_finish(*call);
    }
    ARRAY_FREE(&calls);
}

void jobs_fail_waits(struct broker *broker, const struct error *error)
{
    call_array calls = {0};
    MAP_EACH (entry, &broker->job_waits)
        gather(&calls, entry->value, NULL);
    ARRAY_EACH (call, &calls) {
        end_wait(*call);
        call_fail(*call, error);
    }
    ARRAY_FREE(&calls);
}
