/* Asks the peers about the jobs that are due, and sends off those that are taken. */
#include "base/text.h"
#include "broker/overflow_parts.h"
#include "broker/step.h"
#include "os/clock.h"

static void make_offers(struct overflow *overflow);

/* The next of its line need not wait for the tick. */
static void leave_line(struct overflow *overflow, const struct line *line, int64_t now_ms)
{
    int64_t next = offer_first_due(&overflow->broker->scheduler, overflow->settings, line, now_ms);
    if (next)
        ARRAY_PUSH(&overflow->agenda, next);
}

/* Returns whether it has gone. */
static bool take_verdict(struct way *way, struct job *job, struct slice answer)
{
    struct overflow *overflow = way->overflow;
    struct scheduler *scheduler = &overflow->broker->scheduler;
    int64_t now_ms = clock_wall_ms();
    if (!offer_is_due(scheduler, overflow->settings, job, now_ms))
        return false;
    enum offer_verdict verdict = 0;
    while (verdict < OFFER_UNSURE &&
           !slice_is(msgpack_get_bytes(answer, "verdict"), offer_verdict_names[verdict]))
        verdict++;
    struct buffer remark = {0};
    buffer_printf(&remark, "%s says that ", way->settings->name);
    text_append_printable(&remark, msgpack_get_bytes(answer, "why"));
    bool goes = offer_hear(job, way->offer, verdict, answer.size ? buffer_text(&remark) : NULL);
    buffer_free(&remark);
    if (!goes) {
        ARRAY_PUSH(&overflow->agenda, job->id);
        return false;
    }
    const struct line *line = job->allocation.ticket.line;
    trip_depart(scheduler, job, way->settings->name, msgpack_get_int(answer, "mark", 0),
                way->offer.will_queue, now_ms);
    leave_line(overflow, line, now_ms);
    way->busy_with = job->id;
    step_run(overflow->broker, now_ms);
    overflow_note_job(overflow->broker, job);
    return true;
}

static void on_verdict(void *context, struct slice result, const struct error *error)
{
    struct way *way = context;
    struct job *job = scheduler_find(&way->overflow->broker->scheduler, way->offered);
    way->offered = 0;
    if (job)
        job->trip->is_asking = false;
    if (way->overflow->is_ending || !job || (error && error->code == ERROR_UNAVAILABLE))
        return;
    if (!take_verdict(way, job, error ? (struct slice){0} : result))
        make_offers(way->overflow);
}

static void ask(struct way *way, struct job *job, struct offer offer)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_verdict};
    struct buffer params = {0};
    struct msgpack_open map = msgpack_begin_map(&params);
    msgpack_put_text(msgpack_field(map, "user"), job->user);
    offer_encode_terms(job, msgpack_field(map, "request"));
    way->offered = job->id;
    way->offer = offer;
    job->trip->is_asking = true;
    rpc_call(crossing_rpc(way->crossing), "peer.consider", buffer_slice(&params), &handlers, way);
    buffer_free(&params);
}

/* A job stays on the agenda while its best peer is busy with another. */
static void make_offers(struct overflow *overflow)
{
    struct scheduler *scheduler = &overflow->broker->scheduler;
    job_ids *agenda = &overflow->agenda;
    int64_t now_ms = clock_wall_ms();
    size_t kept = 0;
    bool has_refused = false;
    for (size_t i = 0; i < agenda->count; i++) {
        struct job *job = scheduler_find(scheduler, agenda->items[i]);
        if (!job || !offer_is_due(scheduler, overflow->settings, job, now_ms))
            continue;
        const struct line *line = job->allocation.ticket.line;
        struct offer offer =
            offer_next(scheduler, overflow->atlas, overflow->settings, job, now_ms);
        struct way *way = offer.peer == ATLAS_NONE ? NULL : &overflow->ways[offer.peer];
        if (way && way->phase == WAY_OPEN && !way->offered && !way->busy_with) {
            ask(way, job, offer);
        } else if (way) {
            agenda->items[kept++] = job->id;
        } else if (job_has_ended(job)) {
            has_refused = true;
            leave_line(overflow, line, now_ms);
        }
    }
    agenda->count = kept;
    if (has_refused)
        step_run(overflow->broker, now_ms);
}

void offers_renew(struct overflow *overflow)
{
    struct scheduler *scheduler = &overflow->broker->scheduler;
    if (!scheduler->governance->overflowing.count)
        return;
    offer_list_due(scheduler, overflow->settings, clock_wall_ms(), &overflow->agenda);
    make_offers(overflow);
}

void offers_go_on(struct way *way)
{
    way->busy_with = 0;
    make_offers(way->overflow);
}
