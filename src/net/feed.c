#include "net/feed.h"

#include "base/arena.h"
#include "base/array.h"
#include "ontology/listing.h"
#include "wire/msgpack.h"

enum {
    CALL_BYTES = 64 << 10, /* a call is sent once it is this large */
    MAX_UNANSWERED = 1024,
};

static void on_answer(void *context, struct slice result, const struct error *error)
{
    (void)result;
    struct feed *feed = context;
    feed->unanswered--;
    if (feed->behind && feed->unanswered == 0 && !error)
        feed_attach(feed, feed->rpc);
}

/* Sends one call, and returns how many of the readings it holds. */
static size_t send_some(struct feed *feed, const struct reading *readings, size_t count)
{
    static const struct rpc_stream_handlers handlers = {.ended = on_answer};
    struct buffer params = {0};
    struct msgpack_open map = msgpack_begin_map(&params);
    msgpack_put_bool(msgpack_field(map, "reset"), feed->reset_owed);
    struct msgpack_open list = msgpack_begin_array(msgpack_field(map, "readings"));
    size_t i = 0;
    for (; i < count && params.size < CALL_BYTES; i++) {
        const struct resource *resource = schema_resource(feed->schema, readings[i].resource);
        msgpack_put_text(msgpack_item(list), readings[i].part);
        msgpack_put_text(msgpack_item(list), resource->name);
        listing_put_value(msgpack_item(list), readings[i].value);
    }
    feed->reset_owed = false;
    feed->unanswered++;
    rpc_call(feed->rpc, FEED_METHOD, buffer_slice(&params), &handlers, feed);
    buffer_free(&params);
    return i;
}

void feed_attach(struct feed *feed, struct rpc *rpc)
{
    feed->rpc = rpc;
    feed->behind = false;
    if (!rpc)
        return;
    feed->replaying = feed->reset_owed = true;
    feed->replay(feed->context);
    if (feed->reset_owed)
        send_some(feed, NULL, 0);
    feed->replaying = false;
}

void feed_take(void *context, const struct reading *readings, size_t count)
{
    struct feed *feed = context;
    feed->behind |= feed->unanswered >= MAX_UNANSWERED && !feed->replaying;
    for (size_t sent = 0; feed->rpc && !feed->behind && sent < count;)
        sent += send_some(feed, readings + sent, count - sent);
}

static struct value read_value(struct slice encoded, struct arena *arena)
{
    if (msgpack_is(encoded, MSGPACK_BOOL))
        return value_boolean(msgpack_bool(encoded, false));
    if (msgpack_is(encoded, MSGPACK_STRING))
        return value_string(arena_copy(arena, msgpack_bytes(encoded)));
    return value_number(msgpack_number(encoded, NAN));
}

void feed_read(struct slice params, const struct schema *schema, struct reading_sink sink)
{
    struct arena arena = {0};
    ARRAY(struct reading) readings = {0};
    struct slice rest = msgpack_items(msgpack_get(params, "readings"));
    for (struct slice part, name, value;
         msgpack_take(&rest, &part) && msgpack_take(&rest, &name) && msgpack_take(&rest, &value);) {
        struct reading reading = {.resource = schema_find(schema, msgpack_bytes(name)),
                                  .value = read_value(value, &arena)};
        if (msgpack_is(part, MSGPACK_STRING))
            reading.part = arena_copy(&arena, msgpack_bytes(part));
        if (reading.resource != RESOURCE_NONE)
            ARRAY_PUSH(&readings, reading);
    }
    sink.take(sink.context, readings.items, readings.count);
    ARRAY_FREE(&readings);
    arena_free(&arena);
}
