#include "schedule/trip.h"

#include <inttypes.h>

#include "base/text.h"
#include "schedule/transition.h"

enum {
    MOST_ATTEMPTS = INT32_MAX, /* of those that a peer may claim */
    REST_MS = 5000,            /* before one that has come home is offered again */
};

void trip_destroy(struct trip *trip)
{
    if (!trip)
        return;
    free(trip->peer);
    free(trip->remark);
    buffer_free(&trip->news);
    free(trip);
}

struct trip *trip_of(struct job *job)
{
    if (!job->trip)
        job->trip = MEMORY_NEW(struct trip);
    return job->trip;
}

void trip_forget_offers(struct trip *trip)
{
    trip->declined = trip->hopeless = trip->unsure = 0;
}

bool trip_is_allowed(const struct governance *governance, const struct job *job)
{
    const struct spec *spec = request_spec(&job->request);
    return governance_overflows(governance, job_consumer(job)) && !job->origin.cluster &&
           !job->guest.role && !job->replica.service && !job->request.has_input &&
           !spec->policy.colocate_with && spec->workload.type != JOB_TYPE_INTERACTIVE;
}

bool trip_gives_hope(const struct governance *governance, const struct job *job)
{
    return trip_is_allowed(governance, job) && !(job->trip && job->trip->is_unwanted);
}

static void note_change(struct scheduler *scheduler, struct job *job)
{
    scheduler->era++;
    transition_file(scheduler, job);
    transition_emit(scheduler, EFFECT_CHANGED, job);
}

void trip_depart(struct scheduler *scheduler, struct job *job, const char *peer, int64_t mark,
                 bool will_queue, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    struct trip *trip = trip_of(job);
    free(trip->remark);
    *trip = (struct trip){text_copy(peer), trip->number + 1, mark, will_queue};
    job->is_unvetted = false;
    note_change(scheduler, job);
}

static struct slice news_of(const struct job *job)
{
    return trip_peer(job) ? buffer_slice(&job->trip->news) : (struct slice){0};
}

static int64_t attempts_abroad(const struct job *job)
{
    int64_t count = msgpack_get_int(news_of(job), "attempt", 0);
    return count > 0 && count < MOST_ATTEMPTS ? count : 0;
}

static enum job_state state_abroad(const struct job *job)
{
    enum job_state state;
    return job_parse_state(msgpack_get_bytes(news_of(job), "state"), &state) ? state : JOB_WAITING;
}

static void come_home(struct scheduler *scheduler, struct job *job, char *remark)
{
    struct trip *trip = job->trip;
    free(trip->peer);
    free(trip->remark);
    buffer_free(&trip->news);
    *trip = (struct trip){
        .number = trip->number, .ask_at_ms = scheduler->now_ms + REST_MS, .remark = remark};
    note_change(scheduler, job);
}

void trip_turn_back(struct scheduler *scheduler, struct job *job, const char *why, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    bool is_cancelled = job->trip->is_cancelled;
    come_home(scheduler, job, text_format("%s did not start it: %s", job->trip->peer, why));
    if (is_cancelled)
        transition_end(scheduler, job, JOB_CANCELLED, text_copy("it had not started"), now_ms);
}

static char *reason_abroad(const struct job *job)
{
    struct buffer reason = {0};
    text_append_printable(&reason, msgpack_get_bytes(news_of(job), "reason"));
    return buffer_take(&reason);
}

void trip_hear(struct scheduler *scheduler, struct job *job, struct slice news, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    struct trip *trip = job->trip;
    if (slice_equal(news, buffer_slice(&trip->news)))
        return;
    trip->news.size = 0;
    buffer_append_slice(&trip->news, news);
    enum job_state state = state_abroad(job);
    if (state < JOB_DONE) {
        transition_emit(scheduler, EFFECT_CHANGED, job);
        return;
    }
    char *reason = reason_abroad(job);
    if (state == JOB_REFUSED && !attempts_abroad(job)) {
        trip_turn_back(scheduler, job, reason, now_ms);
    } else {
        job->exit_code = msgpack_get_int(news, "exit_code", JOB_NO_EXIT_CODE);
        transition_end(scheduler, job, state, text_copy(reason[0] ? reason : NULL), now_ms);
    }
    free(reason);
}

void trip_cancel(struct scheduler *scheduler, struct job *job, enum stop_mode mode)
{
    struct trip *trip = job->trip;
    if (trip->is_cancelled && mode <= trip->stop_mode)
        return;
    trip->is_cancelled = true;
    trip->stop_mode = mode;
    transition_emit(scheduler, EFFECT_CHANGED, job);
}

void trip_give_up(struct scheduler *scheduler, struct job *job, const char *why, bool may_requeue,
                  int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    struct trip *trip = job->trip;
    char *reason = text_format("was given up at %s, %s; it may have run there, and may still",
                               trip->peer, why);
    if (trip->is_cancelled || !may_requeue || !job->request.requeue || !job->request.overlap) {
        transition_end(scheduler, job, trip->is_cancelled ? JOB_CANCELLED : JOB_FAILED, reason,
                       now_ms);
        return;
    }
    int64_t started_at_ms = attempts_abroad(job) ? trip_shown_start_ms(job) : 0;
    job->attempt += attempts_abroad(job) ? attempts_abroad(job) : 1;
    job->started_at_ms = started_at_ms ? started_at_ms : now_ms;
    job->was_lost = true;
    allocation_clear(&job->allocation);
    attempts_add(&job->requeued,
                 (struct past_attempt){job->attempt, job->started_at_ms, now_ms, text_copy(reason)},
                 &job->allocation.members);
    free(job->setback);
    job->setback = text_format("attempt %" PRId64 " %s", job->attempt, reason);
    free(job->reason);
    job->reason = reason;
    job->allocation.ticket.since_ms = now_ms;
    come_home(scheduler, job, NULL);
}

void trip_despair(struct scheduler *scheduler, struct job *job, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    struct trip *trip = trip_of(job);
    trip->is_unwanted = true;
    scheduler_vet(scheduler, job);
    trip->is_unwanted = false;
    if (!job_has_ended(job))
        return;
    char *reason = text_format("%s; nor could any peer%s%s", job->reason, trip->remark ? ": " : "",
                               trip->remark ? trip->remark : "");
    free(job->reason);
    job->reason = reason;
}

void trip_disown(struct scheduler *scheduler, struct job *job, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    scheduler->era++;
    char *reason = text_format("%s, which sent it, has given it up", job->origin.cluster);
    if (job_is_active(job))
        transition_stop(scheduler, job, JOB_CANCELLED, reason, STOP_KILL);
    else
        transition_end(scheduler, job, JOB_CANCELLED, reason, now_ms);
}

void trip_turn_away(struct scheduler *scheduler, struct job *job, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    scheduler->era++;
    transition_end(scheduler, job, JOB_REFUSED,
                   text_format("such work is no longer taken from %s", job->origin.cluster),
                   now_ms);
}

enum job_state trip_shown_state(const struct job *job)
{
    if (!trip_peer(job) || job_has_ended(job))
        return job->state;
    return job->trip->is_cancelled ? JOB_STOPPING : state_abroad(job);
}

int64_t trip_shown_attempt(const struct job *job)
{
    return job->attempt + attempts_abroad(job);
}

/* The peer's clock may differ from ours. */
int64_t trip_shown_start_ms(const struct job *job)
{
    if (!attempts_abroad(job))
        return job->started_at_ms;
    double at_ms = 1000 * msgpack_number(msgpack_get(news_of(job), "started_at"), 0);
    if (job_has_ended(job) && at_ms > (double)job->ended_at_ms)
        return job->ended_at_ms;
    return at_ms > (double)job->submitted_at_ms && at_ms < 0x1p53 ? llround(at_ms)
                                                                  : job->submitted_at_ms;
}

void trip_explain(const struct job *job, struct buffer *out)
{
    const struct trip *trip = job->trip;
    struct slice id = msgpack_get_bytes(news_of(job), "id");
    if (id.size)
        buffer_printf(out, "overflowed to %s, as its job %s", trip->peer, TEXT_SHOWN(id));
    else
        buffer_printf(out, "is being sent to %s", trip->peer);
    char *reason = reason_abroad(job);
    if (trip->is_out_of_reach)
        buffer_printf(out, "; %s is out of reach, so %s", trip->peer,
                      trip->is_cancelled ? "it has yet to be stopped" : "this may be out of date");
    else if (reason[0])
        buffer_printf(out, ": %s", reason);
    free(reason);
    if (job->setback)
        buffer_printf(out, " (%s)", job->setback);
}

void trip_encode(const struct trip *trip, struct msgpack_open map)
{
    if (!trip || !trip->number)
        return;
    map = msgpack_begin_map(msgpack_field(map, "trip"));
    msgpack_put_int(msgpack_field(map, "number"), trip->number);
    if (!trip->peer)
        return;
    msgpack_put_text(msgpack_field(map, "peer"), trip->peer);
    msgpack_put_int(msgpack_field(map, "mark"), trip->mark);
    msgpack_put_bool(msgpack_field(map, "queues"), trip->will_queue);
    msgpack_put_bool(msgpack_field(map, "cancelled"), trip->is_cancelled);
    stop_mode_encode(trip->stop_mode, map);
    msgpack_put_binary(msgpack_field(map, "news"), buffer_slice(&trip->news));
}

struct trip *trip_decode(struct slice map)
{
    struct slice record = msgpack_get(map, "trip");
    if (!record.size)
        return NULL;
    struct trip *trip = MEMORY_NEW(struct trip);
    *trip = (struct trip){msgpack_copy_text(msgpack_get(record, "peer")),
                          msgpack_get_int(record, "number", 0),
                          msgpack_get_int(record, "mark", 0),
                          msgpack_get_flag(record, "queues"),
                          msgpack_get_flag(record, "cancelled"),
                          stop_mode_decode(record)};
    buffer_append_slice(&trip->news, msgpack_get_bytes(record, "news"));
    return trip;
}
