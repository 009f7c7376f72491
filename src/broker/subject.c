#include "broker/subject.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "broker/cloud.h"
#include "cloud/shopping.h"
#include "schedule/trip.h"

static struct job *find_index(const struct scheduler *scheduler, const struct job_array *array,
                              int64_t index)
{
    for (int64_t low = array->id, high = array->id + array->size; low < high;) {
        struct job *middle = scheduler_find(scheduler, (low + high) / 2);
        if (middle->after.array_index == index)
            return middle;
        if (middle->after.array_index < index)
            low = middle->id + 1;
        else
            high = middle->id;
    }
    return NULL;
}

static struct subject look_up(const struct scheduler *scheduler, struct slice name)
{
    struct error ignored;
    int64_t id, index;
    if (units_parse_integer(name, 1, INT64_MAX, &id, &ignored))
        return (struct subject){scheduler_find(scheduler, id)};
    struct slice rest = name;
    struct slice head = slice_cut(&rest, '.');
    struct job_array *array =
        slice_starts_with(head, "a") &&
                units_parse_integer(slice_skip(head, 1), 1, INT64_MAX, &id, &ignored)
            ? after_find_array(scheduler, id)
            : NULL;
    if (array && head.size == name.size)
        return (struct subject){scheduler_find(scheduler, id), array};
    if (array && units_parse_integer(rest, 0, INT64_MAX, &index, &ignored))
        return (struct subject){find_index(scheduler, array, index)};
    return (struct subject){0};
}

bool subject_find(const struct broker *broker, struct slice name, struct subject *subject,
                  struct error *error)
{
    *subject = look_up(&broker->scheduler, name);
    int64_t id;
    if (!subject->job &&
        units_parse_integer(name, 1, scheduler_last_id(&broker->scheduler), &id, error))
        return error_set(error, ERROR_NOT_FOUND,
                         "job %" PRId64
                         " has ended and been forgotten; `history` in the configuration says when",
                         id);
    return subject->job ||
           error_set(error, ERROR_NOT_FOUND, "there is no job '%s'; `tutti jobs` lists them",
                     TEXT_SHOWN(name));
}

bool subject_find_last(const struct broker *broker, const struct principal *caller,
                       struct subject *subject, struct error *error)
{
    const struct scheduler *scheduler = &broker->scheduler;
    for (size_t i = scheduler->jobs.count; i--;) {
        struct job *job = scheduler->jobs.items[i];
        if (!job->replica.service && !job->guest.role &&
            (!(caller->permissions & PERMISSION_SUBMIT) ||
             slice_is(slice_of(job->user), caller->name))) {
            *subject = subject_around(job, scheduler);
            return true;
        }
    }
    return error_set(error, ERROR_NOT_FOUND,
                     "there is no job of yours; start one with `tutti run`");
}

bool subject_settle_last(const struct broker *broker, const struct principal *caller,
                         struct slice *params, struct buffer *room, struct error *error)
{
    struct slice id = msgpack_get(*params, "id");
    struct subject subject;
    if (!slice_is(msgpack_bytes(id), "last"))
        return true;
    if (!subject_find_last(broker, caller, &subject, error))
        return false;
    size_t before = (size_t)(id.data - params->data);
    buffer_append(room, params->data, before);
    after_put_target(room, subject_target(subject));
    buffer_append_slice(room, slice_skip(*params, before + id.size));
    *params = buffer_slice(room);
    return true;
}

static void describe_job(struct broker *broker, struct job *job, bool in_full, struct buffer *out)
{
    struct buffer reason = {0};
    scheduler_explain(&broker->scheduler, job, &reason);
    if (job->state == JOB_WAITING)
        shopping_explain(cloud_estate(broker), job, &reason);
    struct msgpack_open map = job_describe(job, buffer_text(&reason), out);
    buffer_free(&reason);
    if (!in_full)
        return;
    request_encode(&job->request, msgpack_field(map, "request"));
    msgpack_put_bool(msgpack_field(map, "borrowing"),
                     scheduler_is_borrowing(&broker->scheduler, job));
}

struct census {
    int64_t counts[JOB_STATE_COUNT];
    struct job *first[JOB_STATE_COUNT];
    struct job *spoilt; /* the first that has ended without being done */
    int64_t started_at_ms;
    int64_t ended_at_ms;
};

static struct census take_census(const struct scheduler *scheduler, const struct job_array *array)
{
    struct census census = {0};
    for (int64_t id = array->id; id < array->id + array->size; id++) {
        struct job *job = scheduler_find(scheduler, id);
        if (!census.counts[trip_shown_state(job)]++)
            census.first[trip_shown_state(job)] = job;
        if (!census.spoilt && job->state > JOB_DONE)
            census.spoilt = job;
        int64_t started_at_ms = trip_shown_attempt(job) ? trip_shown_start_ms(job) : 0;
        if (started_at_ms && (!census.started_at_ms || started_at_ms < census.started_at_ms))
            census.started_at_ms = started_at_ms;
        if (!array->live && job->ended_at_ms > census.ended_at_ms)
            census.ended_at_ms = job->ended_at_ms;
    }
    return census;
}

static void put_reason(struct scheduler *scheduler, const struct census *census, struct buffer *out)
{
    struct buffer reason = {0};
    for (enum job_state state = 0; state < JOB_STATE_COUNT; state++) {
        if (census->counts[state])
            buffer_printf(&reason, "%s%" PRId64 " %s", reason.size ? ", " : "",
                          census->counts[state], job_state_name(state));
    }
    struct job *example = census->spoilt ? census->spoilt : census->first[JOB_WAITING];
    if (example) {
        buffer_printf(&reason, "; job %" PRId64 " (%s): ", example->id, example->request.name);
        scheduler_explain(scheduler, example, &reason);
    }
    msgpack_put_string(out, buffer_slice(&reason));
    buffer_free(&reason);
}

/* Once it has ended, it has the state and status of its first job that is not done, if any. */
static void describe_array(struct scheduler *scheduler, struct subject subject, bool in_full,
                           struct buffer *out)
{
    const struct job *first = subject.job;
    const char *name = first->request.name;
    struct census census = take_census(scheduler, subject.array);
    const struct job *verdict = subject.array->live ? NULL : census.spoilt ? census.spoilt : first;
    enum job_state state = verdict                ? verdict->state
                           : census.started_at_ms ? JOB_RUNNING
                                                  : JOB_WAITING;
    struct msgpack_open map = msgpack_begin_map(out);
    after_put_target(msgpack_field(map, "id"), subject_target(subject));
    msgpack_put_string(msgpack_field(map, "name"),
                       (struct slice){name, (size_t)(strrchr(name, '.') - name)});
    msgpack_put_text(msgpack_field(map, "consumer"), job_consumer(first));
    msgpack_put_text(msgpack_field(map, "user"), first->user);
    msgpack_put_text(msgpack_field(map, "state"), job_state_name(state));
    put_reason(scheduler, &census, msgpack_field(map, "reason"));
    if (verdict && verdict->exit_code != JOB_NO_EXIT_CODE)
        msgpack_put_int(msgpack_field(map, "exit_code"), verdict->exit_code);
    else
        msgpack_put_nil(msgpack_field(map, "exit_code"));
    msgpack_put_time(msgpack_field(map, "submitted_at"), first->submitted_at_ms);
    msgpack_put_time(msgpack_field(map, "started_at"), census.started_at_ms);
    msgpack_put_time(msgpack_field(map, "ended_at"), census.ended_at_ms);
    struct msgpack_open counts = msgpack_begin_map(msgpack_field(map, "counts"));
    for (enum job_state each = 0; each < JOB_STATE_COUNT; each++) {
        if (census.counts[each])
            msgpack_put_int(msgpack_field(counts, job_state_name(each)), census.counts[each]);
    }
    if (in_full)
        request_encode(&first->request, msgpack_field(map, "request"));
    msgpack_put_bool(msgpack_field(map, "borrowing"), scheduler_is_borrowing(scheduler, first));
}

void subject_describe(struct broker *broker, struct subject subject, bool in_full,
                      struct buffer *out)
{
    if (subject.array)
        describe_array(&broker->scheduler, subject, in_full, out);
    else
        describe_job(broker, subject.job, in_full, out);
}
