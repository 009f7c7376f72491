#include "wire/msgpack_json.h"

#include <jansson.h>
#include <math.h>

#include "base/text.h"
#include "wire/msgpack.h"

enum {
    MAX_DEPTH = 256
};

static json_t *string_to_json(struct slice text)
{
    struct buffer clean = {0};
    while (text.size) {
        size_t size = text_character_size(text);
        buffer_append_slice(&clean, size ? (struct slice){text.data, size} : SLICE("\xEF\xBF\xBD"));
        text = slice_skip(text, size ? size : 1);
    }
    json_t *string = json_stringn_nocheck(buffer_text(&clean), clean.size);
    buffer_free(&clean);
    return string;
}

static json_t *number_to_json(double number)
{
    if (number == floor(number) && fabs(number) < 0x1p53)
        return json_integer((json_int_t)number);
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *to_json(struct slice *cursor, int depth);

static json_t *container_to_json(struct slice *cursor, struct msgpack_token header, int depth)
{
    json_t *json = header.type == MSGPACK_MAP ? json_object() : json_array();
    for (int64_t i = 0; i < header.integer && cursor->size; i++) {
        json_t *first = to_json(cursor, depth + 1);
        if (header.type == MSGPACK_ARRAY) {
            json_array_append_new(json, first);
        } else {
            json_object_set_new(json, json_string_value(first), to_json(cursor, depth + 1));
            json_decref(first);
        }
    }
    return json;
}

static json_t *to_json(struct slice *cursor, int depth)
{
    struct msgpack_token token;
    if (depth > MAX_DEPTH || !msgpack_next(cursor, &token)) {
        cursor->size = 0;
        return json_null();
    }
    switch (token.type) {
    case MSGPACK_BOOL:
        return json_boolean(token.integer);
    case MSGPACK_INT:
        return json_integer(token.integer);
    case MSGPACK_DOUBLE:
        return number_to_json(token.number);
    case MSGPACK_STRING:
    case MSGPACK_BINARY:
        return string_to_json(token.bytes);
    case MSGPACK_ARRAY:
    case MSGPACK_MAP:
        return container_to_json(cursor, token, depth);
    default:
        return json_null();
    }
}

static int append_json(const char *text, size_t size, void *out)
{
    buffer_append(out, text, size);
    return 0;
}

void msgpack_to_json(struct buffer *out, struct slice value)
{
    json_t *json = to_json(&value, 0);
    json_dump_callback(json, append_json, out, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_decref(json);
}

static bool from_json(struct buffer *out, json_t *json, int depth)
{
    bool ok = depth <= MAX_DEPTH;
    json_t *item;
    if (json_is_object(json)) {
        struct msgpack_open map = msgpack_begin_map(out);
        const char *key;
        json_object_foreach (json, key, item)
            ok = ok && from_json(msgpack_field(map, key), item, depth + 1);
    } else if (json_is_array(json)) {
        struct msgpack_open array = msgpack_begin_array(out);
        size_t index;
        json_array_foreach (json, index, item)
            ok = ok && from_json(msgpack_item(array), item, depth + 1);
    } else if (json_is_string(json)) {
        msgpack_put_text(out, json_string_value(json));
    } else if (json_is_integer(json)) {
        msgpack_put_int(out, json_integer_value(json));
    } else if (json_is_real(json)) {
        msgpack_put_double(out, json_real_value(json));
    } else if (json_is_boolean(json)) {
        msgpack_put_bool(out, json_is_true(json));
    } else {
        msgpack_put_nil(out);
    }
    return ok;
}

bool msgpack_from_json(struct buffer *out, struct slice json, struct error *error)
{
    if (slice_starts_with(json, "\xEF\xBB\xBF"))
        json = slice_skip(json, 3);
    json_error_t fault;
    json_t *root =
        json_loadb(json.size ? json.data : "", json.size, JSON_REJECT_DUPLICATES, &fault);
    if (!root)
        return error_invalid(error, "bad JSON at %d:%d: %s", fault.line, fault.column, fault.text);
    bool ok = from_json(out, root, 0);
    json_decref(root);
    return ok || error_invalid(error, "JSON is nested deeper than the limit of %d", MAX_DEPTH);
}
