/* The receiving end, which trusts nothing in a call. */
#include "base/arena.h"
#include "base/text.h"
#include "net/feed.h"
#include "os/clock.h"
#include "wire/msgpack.h"

enum {
    BATCH_READINGS = 256
};

struct batch {
    struct feed_reader *reader; /* or NULL */
    const struct schema *schema;
    struct arena arena;
    const char *last_part;
    int64_t now_ms;
};

static bool is_text(struct slice bytes, size_t limit)
{
    return bytes.size <= limit && text_is_utf8(bytes) && !slice_holds(bytes, '\0');
}

static bool is_index(const struct msgpack_token *token, size_t count)
{
    return token->type == MSGPACK_INT && (uint64_t)token->integer < count;
}

/* False if the token names no part, nor the thing itself. */
static bool read_part(struct batch *batch, const struct msgpack_token *token, const char **part)
{
    struct feed_reader *reader = batch->reader;
    if (token->type != MSGPACK_STRING) {
        *part = reader && is_index(token, reader->parts.count) ? reader->parts.items[token->integer]
                                                               : NULL;
        return *part || token->type == MSGPACK_NIL;
    }
    bool is_fit = is_text(token->bytes, FEED_MAX_NAME_BYTES);
    if (reader && reader->parts.count < FEED_MAX_NAMES) {
        ARRAY_PUSH(&reader->parts, is_fit ? slice_copy(token->bytes) : NULL);
        *part = reader->parts.items[reader->parts.count - 1];
    } else if (is_fit) {
        if (!batch->last_part || !slice_is(token->bytes, batch->last_part))
            batch->last_part = arena_copy(&batch->arena, token->bytes);
        *part = batch->last_part;
    }
    return is_fit;
}

static resource_id read_resource(struct batch *batch, const struct msgpack_token *token)
{
    struct feed_reader *reader = batch->reader;
    if (token->type != MSGPACK_STRING)
        return reader && is_index(token, reader->resources.count)
                   ? reader->resources.items[token->integer]
                   : RESOURCE_NONE;
    resource_id id = schema_find(batch->schema, token->bytes);
    if (reader && reader->resources.count < FEED_MAX_NAMES)
        ARRAY_PUSH(&reader->resources, id);
    return id;
}

static struct value value_of(struct batch *batch, const struct msgpack_token *token)
{
    if (token->type == MSGPACK_INT || token->type == MSGPACK_DOUBLE)
        return value_number(token->type == MSGPACK_INT ? (double)token->integer : token->number);
    if (token->type == MSGPACK_BOOL)
        return value_boolean(token->integer);
    return token->type == MSGPACK_STRING && is_text(token->bytes, FEED_MAX_STRING_BYTES)
               ? value_string(arena_copy(&batch->arena, token->bytes))
               : value_unknown();
}

static bool take_scalar(struct slice *cursor, struct msgpack_token *token)
{
    return msgpack_next(cursor, token) && token->type < MSGPACK_ARRAY;
}

static bool take_value(struct batch *batch, struct slice *cursor, struct reading *reading)
{
    struct slice start = *cursor, pair;
    struct msgpack_token token;
    if (!take_scalar(cursor, &token)) {
        *cursor = start;
        if (!msgpack_take(cursor, &pair))
            return false;
        int64_t age_ms;
        pair = msgpack_items(pair);
        if (!take_scalar(&pair, &token) || !msgpack_take_int(&pair, INT64_MAX, &age_ms))
            return true;
        reading->stale_since_ms = age_ms < batch->now_ms ? batch->now_ms - age_ms : 1;
    }
    reading->value = value_of(batch, &token);
    return true;
}

void feed_reader_read(struct feed_reader *reader, struct slice params, const struct schema *schema,
                      struct reading_sink sink)
{
    if (reader && msgpack_get_flag(params, "reset"))
        feed_reader_free(reader);
    struct batch batch = {reader, schema, .now_ms = clock_steady_ms()};
    struct reading readings[BATCH_READINGS];
    size_t count = 0;
    struct slice rest = msgpack_items(msgpack_get(params, "readings"));
    for (struct msgpack_token part, name; take_scalar(&rest, &part) && take_scalar(&rest, &name);) {
        struct reading reading = {.resource = read_resource(&batch, &name)};
        bool has_part = read_part(&batch, &part, &reading.part);
        if (take_value(&batch, &rest, &reading) && has_part && reading.resource != RESOURCE_NONE)
            readings[count++] = reading;
        if (count == BATCH_READINGS) {
            sink.take(sink.context, readings, count);
            count = 0;
        }
    }
    if (count)
        sink.take(sink.context, readings, count);
    arena_free(&batch.arena);
}

void feed_reader_free(struct feed_reader *reader)
{
    ARRAY_EACH (part, &reader->parts)
        free(*part);
    ARRAY_FREE(&reader->parts);
    ARRAY_FREE(&reader->resources);
}

void feed_read(struct slice params, const struct schema *schema, struct reading_sink sink)
{
    feed_reader_read(NULL, params, schema, sink);
}
