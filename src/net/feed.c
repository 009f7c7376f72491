/* The sending end. A paced feed makes its next call at the earliest of these times:
 *
 *     an urgent reading waits    at once, within a rate of one call in GAP_MS
 *     a routine one waits        ROUTINE_MS after it came
 *     nothing waits              BEAT_MS after the last call
 *
 * An agent's probes keep in step (sense/sampler.h), so on a host with GPUs their readings, once a
 * second, carry the others' and stand in for the beat. */
#include "net/feed.h"

#include "base/arena.h"
#include "base/map.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "wire/msgpack.h"

enum {
    CALL_BYTES = 64 << 10, /* a call is sent once it is this large */
    MAX_UNANSWERED = 1024,
    GAP_MS = 100,
    BURST_MS = 10 * GAP_MS, /* how far ahead of that rate it may get */
    ROUTINE_MS = 500,
    ROUTINE_INTERVAL_MS = 5000,
    BEAT_MS = 1000,
    JITTER_MS = 200, /* how late the next urgent reading may be, and still save the beat */
};

/* From each name to its number. */
struct feed_names {
    struct map parts;
    struct map resources;
    struct arena arena;
};

static void on_answer(void *context, struct slice result, const struct error *error)
{
    (void)result;
    struct feed *feed = context;
    feed->unanswered--;
    if (feed->behind && feed->unanswered == 0 && !error)
        feed_attach(feed, feed->rpc);
}

static void on_timed_answer(void *context, struct slice result, const struct error *error)
{
    struct feed *feed = context;
    if (!error)
        feed->pacing.answered(feed->pacing.context, feed->timed_at_ms);
    feed->timed_at_ms = 0;
    on_answer(feed, result, error);
}

static void plan_call(struct feed *feed, int64_t at_ms, int64_t now_ms)
{
    feed->due_at_ms = at_ms;
    ticker_once(feed->ticker, at_ms - now_ms);
}

static void drop_held(struct feed *feed)
{
    buffer_free(&feed->held);
    feed->held_count = 0;
    feed->reset_owed = feed->holds_urgent = false;
}

/* Calls that could not wait for their turn are not made up for. */
static void spend_turn(struct feed *feed, int64_t now_ms)
{
    int64_t turn_ms = feed->free_at_ms < now_ms ? feed->free_at_ms : now_ms;
    feed->free_at_ms = GAP_MS + (turn_ms > now_ms - BURST_MS ? turn_ms : now_ms - BURST_MS);
}

static void call(void *context)
{
    static const struct rpc_stream_handlers plain = {.ended = on_answer};
    static const struct rpc_stream_handlers timed = {.ended = on_timed_answer};
    struct feed *feed = context;
    struct buffer params = {0};
    struct msgpack_open map = msgpack_begin_map(&params);
    if (feed->reset_owed)
        msgpack_put_bool(msgpack_field(map, "reset"), true);
    if (feed->held_count) {
        msgpack_put_array(msgpack_field(map, "readings"), 3 * feed->held_count);
        buffer_append_slice(&params, buffer_slice(&feed->held));
    }
    int64_t now_ms = clock_steady_ms();
    spend_turn(feed, now_ms);
    bool is_timed = feed->pacing.answered && !feed->timed_at_ms;
    if (is_timed)
        feed->timed_at_ms = now_ms;
    rpc_call(feed->rpc, FEED_METHOD, buffer_slice(&params), is_timed ? &timed : &plain, feed);
    buffer_free(&params);
    feed->behind = ++feed->unanswered >= MAX_UNANSWERED && !feed->replaying;
    if (feed->ticker && feed->behind) /* it must not vouch for values whose changes it drops */
        ticker_stop(feed->ticker);
    else if (feed->ticker)
        plan_call(feed, now_ms + BEAT_MS + (feed->holds_urgent ? JITTER_MS : 0), now_ms);
    drop_held(feed);
}

void feed_flush(struct feed *feed)
{
    if (feed->held_count)
        call(feed);
}

void feed_pace(struct feed *feed, const struct feed_pacing *pacing)
{
    feed->pacing = *pacing;
}

static void detach(struct feed *feed)
{
    if (feed->names) {
        map_free(&feed->names->parts);
        map_free(&feed->names->resources);
        arena_free(&feed->names->arena);
        free(feed->names);
    }
    ticker_destroy(feed->ticker);
    feed->names = NULL;
    feed->ticker = NULL;
    feed->behind = false;
    drop_held(feed);
}

void feed_attach(struct feed *feed, struct rpc *rpc)
{
    detach(feed);
    feed->rpc = rpc;
    if (!rpc)
        return;
    if (feed->pacing.loop) {
        feed->names = MEMORY_NEW(struct feed_names);
        feed->ticker = ticker_create(feed->pacing.loop, call, feed);
    }
    feed->replaying = feed->reset_owed = true;
    feed->replay(feed->context);
    if (feed->reset_owed || feed->held_count)
        call(feed);
    feed->replaying = false;
}

/* `numbers` is NULL if every name is to be spelt out. */
static void put_name(struct feed *feed, struct map *numbers, const char *name)
{
    const uint32_t *known = numbers && name ? map_get(numbers, slice_of(name)) : NULL;
    if (known) {
        msgpack_put_int(&feed->held, *known);
        return;
    }
    msgpack_put_text(&feed->held, name);
    if (numbers && name && numbers->count < FEED_MAX_NAMES) {
        uint32_t *number = ARENA_NEW(&feed->names->arena, uint32_t);
        *number = (uint32_t)numbers->count;
        map_put(numbers, slice_of(arena_copy(&feed->names->arena, slice_of(name))), number);
    }
}

static void put_value(struct buffer *out, struct value value)
{
    bool is_text = value.type == VALUE_STRING && strlen(value.string) <= FEED_MAX_STRING_BYTES;
    if (value.type == VALUE_BOOLEAN)
        msgpack_put_bool(out, value.boolean);
    else if (value.type != VALUE_NUMERIC)
        msgpack_put_text(out, is_text ? value.string : NULL);
    else if (fabs(value.number) <= INT32_MAX && value.number == (int32_t)value.number)
        msgpack_put_int(out, (int32_t)value.number);
    else
        msgpack_put_double(out, value.number);
}

/* The host's slow gauges, which are no news for being half a second old. */
static bool is_routine(const struct schema *schema, const struct reading *reading)
{
    return !reading->part && reading->value.type == VALUE_NUMERIC &&
           schema_is_builtin(schema, reading->resource) &&
           schema_resource(schema, reading->resource)->interval_ms >= ROUTINE_INTERVAL_MS;
}

static void hold(struct feed *feed, const struct reading *reading, int64_t now_ms)
{
    put_name(feed, feed->names ? &feed->names->parts : NULL, reading->part);
    put_name(feed, feed->names ? &feed->names->resources : NULL,
             schema_resource(feed->schema, reading->resource)->name);
    if (reading->stale_since_ms)
        msgpack_put_array(&feed->held, 2);
    put_value(&feed->held, reading->value);
    if (reading->stale_since_ms)
        msgpack_put_int(&feed->held, now_ms - reading->stale_since_ms);
    feed->held_count++;
    feed->holds_urgent |= !is_routine(feed->schema, reading);
}

void feed_take(void *context, const struct reading *readings, size_t count)
{
    struct feed *feed = context;
    int64_t now_ms = clock_steady_ms();
    for (size_t i = 0; feed->rpc && !feed->behind && i < count; i++) {
        hold(feed, &readings[i], now_ms);
        if (feed->held.size >= CALL_BYTES)
            call(feed);
    }
    if (!feed->held_count || feed->replaying)
        return;
    int64_t at_ms = feed->holds_urgent ? feed->free_at_ms : now_ms + ROUTINE_MS;
    if (!feed->ticker || at_ms <= now_ms)
        call(feed);
    else if (at_ms < feed->due_at_ms)
        plan_call(feed, at_ms, now_ms);
}
