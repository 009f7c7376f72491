#include "schedule/job.h"

#include <inttypes.h>
#include <stdio.h>

#include "request/labels.h"
#include "schedule/trip.h"

static const char *const state_names[] = {
    [JOB_WAITING] = "waiting", [JOB_RUNNING] = "running",     [JOB_STOPPING] = "stopping",
    [JOB_DONE] = "done",       [JOB_CANCELLED] = "cancelled", [JOB_FAILED] = "failed",
    [JOB_REFUSED] = "refused",
};

struct job *job_create(void)
{
    struct job *job = MEMORY_NEW(struct job);
    request_init(&job->request);
    allocation_init(&job->allocation);
    list_init(&job->watch_link);
    job->exit_code = JOB_NO_EXIT_CODE;
    return job;
}

void job_destroy(struct job *job)
{
    if (!job)
        return;
    list_remove(&job->watch_link);
    request_free(&job->request);
    allocation_clear(&job->allocation);
    buffer_free(&job->environment);
    buffer_free(&job->guest.record);
    fence_drop(job->guest.fence);
    after_free(&job->after);
    attempts_free(&job->requeued);
    trip_destroy(job->trip);
    free(job->origin.cluster);
    free(job->user);
    free(job->submission_key);
    free(job->reason);
    free(job->setback);
    free(job->group);
    free(job->held_group);
    free(job);
}

const char *job_state_name(enum job_state state)
{
    return state_names[state];
}

const char *job_consumer(const struct job *job)
{
    return job->request.consumer ? job->request.consumer : CONSUMER_DEFAULT_PATH;
}

const char *job_host_of(const struct job *job, int64_t attempt, int64_t rank)
{
    const member_array *members = &job->allocation.members;
    if (attempt != job->attempt)
        return attempts_host_of(&job->requeued, attempt, rank);
    return rank >= 0 && (uint64_t)rank < members->count ? members->items[rank]->grant.machine->name
                                                        : NULL;
}

void job_encode_submission(const struct job *job, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "key"), job->submission_key);
    msgpack_put_text(msgpack_field(map, "user"), job->user);
    request_encode(&job->request, msgpack_field(map, "request"));
    after_encode(&job->after, map);
    if (job->guest.role) {
        msgpack_put_bool(msgpack_field(map, "watched"), job->guest.role == GUEST_WATCHED);
        msgpack_put_binary(msgpack_field(map, "guest"), buffer_slice(&job->guest.record));
    }
    if (job->origin.cluster) {
        struct msgpack_open origin = msgpack_begin_map(msgpack_field(map, "origin"));
        msgpack_put_text(msgpack_field(origin, "cluster"), job->origin.cluster);
        msgpack_put_int(msgpack_field(origin, "job"), job->origin.job);
        msgpack_put_int(msgpack_field(origin, "array"), job->origin.array_id);
        msgpack_put_int(msgpack_field(origin, "index"), job->origin.array_index);
    }
    if (!job->replica.service)
        return;
    msgpack_put_int(msgpack_field(map, "service"), job->replica.service);
    msgpack_put_int(msgpack_field(map, "generation"), job->replica.generation);
    msgpack_put_int(msgpack_field(map, "revision"), job->replica.revision);
    msgpack_put_int(msgpack_field(map, "number"), job->replica.number);
    msgpack_put_int(msgpack_field(map, "port"), job->replica.port);
}

bool job_decode_submission(struct job *job, struct slice record, struct error *error)
{
    job->submission_key = msgpack_copy_text(msgpack_get(record, "key"));
    job->user = msgpack_copy_text(msgpack_get(record, "user"));
    after_decode(&job->after, record);
    buffer_append_slice(&job->guest.record, msgpack_get_bytes(record, "guest"));
    if (job->guest.record.size)
        job->guest.role = msgpack_get_flag(record, "watched") ? GUEST_WATCHED : GUEST_PLACED;
    struct slice origin = msgpack_get(record, "origin");
    job->origin = (struct origin){
        msgpack_copy_text(msgpack_get(origin, "cluster")), msgpack_get_int(origin, "job", 0),
        msgpack_get_int(origin, "array", 0), msgpack_get_int(origin, "index", 0)};
    job->replica.service = msgpack_get_int(record, "service", 0);
    if (job->replica.service) {
        job->replica.generation = msgpack_get_int(record, "generation", 0);
        job->replica.revision = msgpack_get_int(record, "revision", 0);
        job->replica.number = msgpack_get_int(record, "number", 0);
        job->replica.port = msgpack_get_int(record, "port", 0);
    }
    return request_restore(&job->request, msgpack_get(record, "request"), error);
}

void job_encode_outcome(const struct job *job, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "state"), state_names[job->state]);
    msgpack_put_text(msgpack_field(map, "verdict"), state_names[job->verdict]);
    msgpack_put_text(msgpack_field(map, "reason"), job->reason);
    msgpack_put_int(msgpack_field(map, "exit_code"), job->exit_code);
    msgpack_put_int(msgpack_field(map, "attempt"), job->attempt);
    msgpack_put_int(msgpack_field(map, "submitted_at_ms"), job->submitted_at_ms);
    msgpack_put_int(msgpack_field(map, "started_at_ms"), job->started_at_ms);
    msgpack_put_int(msgpack_field(map, "ended_at_ms"), job->ended_at_ms);
    msgpack_put_int(msgpack_field(map, "queued_at_ms"), job->allocation.ticket.since_ms);
    msgpack_put_text(msgpack_field(map, "group"), job->group);
    if (job->state == JOB_WAITING && job->allocation.holds.count)
        msgpack_put_text(msgpack_field(map, "held_group"), job->held_group);
    if (job->was_lost)
        msgpack_put_bool(msgpack_field(map, "lost"), true);
    if (job->setback || job->evictions || job->shrinks || job->evicted_by) {
        msgpack_put_text(msgpack_field(map, "setback"), job->setback);
        msgpack_put_int(msgpack_field(map, "evictions"), job->evictions);
        msgpack_put_int(msgpack_field(map, "shrinks"), job->shrinks);
        msgpack_put_int(msgpack_field(map, "evicted_by"), job->evicted_by);
    }
    if (job->requeued.all.count)
        attempts_encode(&job->requeued, msgpack_field(map, "requeued"));
    trip_encode(job->trip, map);
    allocation_encode(&job->allocation, map);
}

bool job_parse_state(struct slice name, enum job_state *state)
{
    for (*state = 0; *state < JOB_STATE_COUNT; (*state)++) {
        if (slice_is(name, state_names[*state]))
            return true;
    }
    return false;
}

bool job_decode_outcome(struct job *job, struct slice record, struct fleet *fleet, int64_t now_ms,
                        struct error *error)
{
    job->reason = msgpack_copy_text(msgpack_get(record, "reason"));
    job->exit_code = msgpack_get_int(record, "exit_code", JOB_NO_EXIT_CODE);
    job->attempt = msgpack_get_int(record, "attempt", 0);
    job->submitted_at_ms = msgpack_get_int(record, "submitted_at_ms", 0);
    job->started_at_ms = msgpack_get_int(record, "started_at_ms", 0);
    job->ended_at_ms = msgpack_get_int(record, "ended_at_ms", 0);
    job->allocation.ticket.since_ms = msgpack_get_int(record, "queued_at_ms", job->submitted_at_ms);
    job->group = msgpack_copy_text(msgpack_get(record, "group"));
    job->held_group = msgpack_copy_text(msgpack_get(record, "held_group"));
    job->setback = msgpack_copy_text(msgpack_get(record, "setback"));
    job->was_lost = msgpack_get_flag(record, "lost");
    job->evictions = msgpack_get_int(record, "evictions", 0);
    job->shrinks = msgpack_get_int(record, "shrinks", 0);
    job->evicted_by = msgpack_get_int(record, "evicted_by", 0);
    job->trip = trip_decode(record);
    attempts_decode(&job->requeued, msgpack_get(record, "requeued"));
    if (!job_parse_state(msgpack_get_bytes(record, "state"), &job->state) ||
        !job_parse_state(msgpack_get_bytes(record, "verdict"), &job->verdict))
        return error_set(error, ERROR_FAILED, "its state is unknown");
    return allocation_decode(&job->allocation, record, fleet, now_ms) ||
           error_set(error, ERROR_FAILED, "its members are malformed");
}

static void put_id(struct buffer *out, int64_t id)
{
    char text[24];
    snprintf(text, sizeof(text), "%" PRId64, id);
    msgpack_put_text(out, id ? text : NULL);
}

static void describe_place(const struct job *job, struct msgpack_open map)
{
    struct slice news = trip_peer(job) ? buffer_slice(&job->trip->news) : (struct slice){0};
    struct slice members = msgpack_get(news, "members");
    if (trip_shown_attempt(job) > job->attempt && msgpack_is(members, MSGPACK_ARRAY)) {
        msgpack_put_int(msgpack_field(map, "ranks"), msgpack_get_int(news, "ranks", 0));
        buffer_append_slice(msgpack_field(map, "members"), members);
    } else {
        msgpack_put_int(msgpack_field(map, "ranks"), (int64_t)job->allocation.members.count);
        allocation_describe(&job->allocation, msgpack_field(map, "members"));
    }
    if (trip_peer(job)) {
        char *id = msgpack_copy_text(msgpack_get(news, "id"));
        msgpack_put_text(msgpack_field(map, "peer"), trip_peer(job));
        msgpack_put_text(msgpack_field(map, "peer_job"), id);
        free(id);
    }
    if (job->origin.cluster) {
        msgpack_put_text(msgpack_field(map, "origin"), job->origin.cluster);
        put_id(msgpack_field(map, "origin_job"), job->origin.job);
    }
}

struct msgpack_open job_describe(const struct job *job, const char *reason, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    put_id(msgpack_field(map, "id"), job->id);
    msgpack_put_text(msgpack_field(map, "name"), job->request.name);
    msgpack_put_text(msgpack_field(map, "consumer"), job_consumer(job));
    msgpack_put_text(msgpack_field(map, "user"), job->user);
    labels_encode(job->request.labels, msgpack_field(map, "labels"));
    msgpack_put_text(msgpack_field(map, "group"), job->group);
    msgpack_put_text(msgpack_field(map, "state"), state_names[trip_shown_state(job)]);
    msgpack_put_text(msgpack_field(map, "reason"), reason);
    if (job_has_ended(job) && job->exit_code != JOB_NO_EXIT_CODE)
        msgpack_put_int(msgpack_field(map, "exit_code"), job->exit_code);
    else
        msgpack_put_nil(msgpack_field(map, "exit_code"));
    msgpack_put_time(msgpack_field(map, "submitted_at"), job->submitted_at_ms);
    msgpack_put_time(msgpack_field(map, "started_at"), trip_shown_start_ms(job));
    msgpack_put_time(msgpack_field(map, "ended_at"), job->ended_at_ms);
    msgpack_put_int(msgpack_field(map, "attempt"), trip_shown_attempt(job));
    msgpack_put_int(msgpack_field(map, "evictions"), job->evictions);
    msgpack_put_int(msgpack_field(map, "shrinks"), job->shrinks);
    msgpack_put_bool(msgpack_field(map, "swapped"), job_is_swapped(job));
    put_id(msgpack_field(map, "evicted_by"), job->evicted_by);
    describe_place(job, map);
    if (job->requeued.all.count)
        attempts_describe(&job->requeued, msgpack_field(map, "requeued"));
    if (job->replica.service)
        msgpack_put_text(msgpack_field(map, "service"), job->request.name);
    after_describe(&job->after, map);
    return map;
}
