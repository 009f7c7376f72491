/* Keeps each job abroad in step with its peer, by one call of `peer.tend` that is always open. */
#include <inttypes.h>

#include "base/text.h"
#include "broker/overflow_parts.h"
#include "broker/step.h"
#include "os/clock.h"
#include "os/log.h"

struct escort {
    struct overflow *overflow;
    int64_t id;
    struct way *way; /* NULL if its peer is no longer in the settings */
    struct journal_waiter waiter;
    bool awaits_disk;
    struct rpc_stream *stream;
    int told; /* the wish_of() that that carries */
};

static struct slice key_of(const int64_t *id)
{
    return (struct slice){(const char *)id, sizeof(*id)};
}

static struct job *job_in(const struct escort *escort)
{
    return scheduler_find(&escort->overflow->broker->scheduler, escort->id);
}

static int wish_of(const struct trip *trip)
{
    return trip->is_cancelled ? 1 + (int)trip->stop_mode : 0;
}

void overflow_put_key(const struct job *job, struct buffer *out)
{
    char *key = text_format("%" PRId64 ".%" PRId64 ".%" PRId64, job->id, job->trip->number,
                            job->submitted_at_ms);
    msgpack_put_text(out, key);
    free(key);
}

static void destroy(struct escort *escort)
{
    if (escort->awaits_disk)
        journal_forget(&escort->waiter);
    if (escort->stream)
        rpc_cancel(escort->stream);
    free(escort);
}

static void dismiss(struct escort *escort)
{
    map_remove(&escort->overflow->escorts, key_of(&escort->id));
    if (escort->way)
        atlas_count(escort->overflow->atlas, escort->way->index, -1);
    destroy(escort);
}

static void prompt(struct escort *escort)
{
    if (escort->awaits_disk)
        return;
    escort->awaits_disk = true;
    journal_await(escort->overflow->broker->journal, &escort->waiter);
}

static void take_answer(struct escort *escort, struct slice answer)
{
    struct broker *broker = escort->overflow->broker;
    struct job *job = job_in(escort);
    struct slice declined = msgpack_get(answer, "declined");
    int64_t now_ms = clock_wall_ms();
    if (msgpack_get(answer, "state").size) {
        trip_hear(&broker->scheduler, job, answer, now_ms);
    } else if (declined.size && !job->trip->news.size) {
        struct buffer why = {0};
        text_append_printable(&why, msgpack_bytes(declined));
        trip_turn_back(&broker->scheduler, job, buffer_text(&why), now_ms);
        buffer_free(&why);
    } else {
        trip_give_up(&broker->scheduler, job, "which no longer knows of it", false, now_ms);
    }
    bool is_over = job_has_ended(job) || !trip_peer(job);
    if (is_over)
        dismiss(escort);
    step_run(broker, now_ms);
    if (!is_over)
        prompt(escort);
}

/* After a failure, the next review calls again. */
static void on_answer(void *context, struct slice result, const struct error *error)
{
    struct escort *escort = context;
    struct way *way = escort->way;
    escort->stream = NULL;
    if (escort->overflow->is_ending)
        return;
    bool was_sending = way->busy_with == escort->id;
    if (was_sending)
        way->busy_with = 0;
    if (error)
        return;
    take_answer(escort, result);
    if (was_sending)
        offers_go_on(way);
}

/* Without this, a peer that does not have the job declines it. */
static void put_job(const struct escort *escort, const struct job *job, struct msgpack_open params)
{
    struct broker *broker = escort->overflow->broker;
    struct buffer environment = {0};
    if (batches_unseal(&broker->batches, job, &broker->environment_key, &environment)) {
        struct msgpack_open map = msgpack_begin_map(msgpack_field(params, "job"));
        msgpack_put_text(msgpack_field(map, "user"), job->user);
        offer_encode_request(job, escort->overflow->settings, clock_wall_ms(),
                             msgpack_field(map, "request"));
        buffer_append_slice(msgpack_field(map, "env"), buffer_slice(&environment));
        msgpack_put_int(msgpack_field(map, "id"), job->id);
        msgpack_put_int(msgpack_field(map, "array"), job->after.array_id);
        msgpack_put_int(msgpack_field(map, "index"), job->after.array_index);
    }
    buffer_free(&environment);
}

static void on_durable(struct journal_waiter *waiter, const struct error *error)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_answer};
    struct escort *escort = CONTAINER_OF(waiter, struct escort, waiter);
    escort->awaits_disk = false;
    if (error || !escort->way || escort->way->phase != WAY_OPEN)
        return;
    const struct job *job = job_in(escort);
    const struct trip *trip = job->trip;
    if (escort->stream && escort->told == wish_of(trip))
        return;
    if (escort->stream)
        rpc_cancel(escort->stream);
    struct buffer params = {0};
    struct msgpack_open map = msgpack_begin_map(&params);
    overflow_put_key(job, msgpack_field(map, "key"));
    msgpack_put_int(msgpack_field(map, "mark"), trip->mark);
    msgpack_put_bool(msgpack_field(map, "stop"), trip->is_cancelled);
    stop_mode_encode(trip->stop_mode, map);
    if (trip->news.size)
        msgpack_put_int(msgpack_field(map, "seen"), offer_digest_news(buffer_slice(&trip->news)));
    else if (!trip->is_cancelled)
        put_job(escort, job, map);
    escort->told = wish_of(trip);
    escort->stream = rpc_call(crossing_rpc(escort->way->crossing), "peer.tend",
                              buffer_slice(&params), &handlers, escort);
    buffer_free(&params);
}

void escorts_note(struct overflow *overflow, const struct job *job)
{
    struct escort *escort = map_get(&overflow->escorts, key_of(&job->id));
    if (!escort) {
        escort = MEMORY_NEW(struct escort);
        *escort = (struct escort){
            overflow, job->id, overflow_way(overflow, job->trip->peer), {on_durable}};
        map_put(&overflow->escorts, key_of(&escort->id), escort);
        if (escort->way)
            atlas_count(overflow->atlas, escort->way->index, 1);
        job->trip->is_out_of_reach = !escort->way || escort->way->phase != WAY_OPEN;
    }
    prompt(escort);
}

/* Why it is to be given up, or NULL. */
static const char *doom_of(const struct escort *escort, const struct job *job)
{
    const struct way *way = escort->way;
    int64_t lost_after_ms = escort->overflow->settings->lost_after_ms;
    if (!way)
        return job->trip->is_cancelled ? "which is no longer a peer" : NULL;
    return way->phase == WAY_CLOSED && lost_after_ms &&
                   clock_steady_ms() - way->heard_at_ms >= lost_after_ms
               ? "which fell silent"
               : NULL;
}

void escorts_review(struct overflow *overflow)
{
    ARRAY(struct escort *) doomed = {0};
    MAP_EACH (entry, &overflow->escorts) {
        struct escort *escort = entry->value;
        struct job *job = job_in(escort);
        job->trip->is_out_of_reach = !escort->way || escort->way->phase != WAY_OPEN;
        if (doom_of(escort, job))
            ARRAY_PUSH(&doomed, escort);
        else if (!escort->stream && !job->trip->is_out_of_reach)
            prompt(escort);
    }
    int64_t now_ms = clock_wall_ms();
    ARRAY_EACH (escort, &doomed) {
        struct job *job = job_in(*escort);
        trip_give_up(&overflow->broker->scheduler, job, doom_of(*escort, job), true, now_ms);
        log_warning("job %" PRId64 " %s", job->id, job->reason);
        dismiss(*escort);
    }
    if (doomed.count)
        step_run(overflow->broker, now_ms);
    ARRAY_FREE(&doomed);
}

void escorts_put_keys(const struct way *way, struct buffer *out)
{
    struct msgpack_open keys = msgpack_begin_array(out);
    MAP_EACH (entry, &way->overflow->escorts) {
        const struct escort *escort = entry->value;
        if (escort->way == way)
            overflow_put_key(job_in(escort), msgpack_item(keys));
    }
}

void escorts_free(struct overflow *overflow)
{
    MAP_EACH (entry, &overflow->escorts)
        destroy(entry->value);
    map_free(&overflow->escorts);
}
