#include "request/labels.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/text.h"
#include "wire/msgpack.h"

bool labels_check_key(struct slice key, struct error *error)
{
    bool ok = key.size && key.size <= LABELS_MAX_KEY_BYTES;
    for (size_t i = 0; ok && i < key.size; i++)
        ok = isalnum((unsigned char)key.data[i]) || (i && slice_holds(SLICE("._/-"), key.data[i]));
    return ok || error_invalid(error,
                               "'%s' cannot be a label's key; write a letter or digit, and then up "
                               "to %d more, or . _ / -",
                               TEXT_SHOWN(key), LABELS_MAX_KEY_BYTES - 1);
}

static bool check_value(struct slice key, struct slice value, struct error *error)
{
    struct buffer printable = {0};
    if (value.size <= LABELS_MAX_VALUE_BYTES)
        text_append_printable(&printable, value);
    bool ok = value.size && printable.size == value.size;
    buffer_free(&printable);
    return ok || error_invalid(error, "give '%s' one line of printable text, 1 to %d bytes long",
                               TEXT_SHOWN(key), LABELS_MAX_VALUE_BYTES);
}

static bool precedes(struct slice a, struct slice b)
{
    int order = memcmp(a.data, b.data, a.size < b.size ? a.size : b.size);
    return order ? order < 0 : a.size < b.size;
}

static bool insert(char **labels, struct slice key, struct slice value, struct error *error)
{
    if (!labels_check_key(key, error) || !check_value(key, value, error))
        return false;
    if (labels_get(*labels, key).size)
        return error_invalid(error, "'%s' is given twice; keep one", TEXT_SHOWN(key));
    struct slice all = slice_of(*labels);
    size_t count = 0;
    size_t at = 0;
    for (struct slice rest = all; rest.size; count++) {
        struct slice line = slice_cut(&rest, '\n');
        if (precedes(slice_cut(&line, '='), key))
            at = all.size - rest.size;
    }
    if (count == LABELS_MAX_COUNT)
        return error_invalid(error, "a job may have at most %d labels", LABELS_MAX_COUNT);
    const char *old = *labels ? *labels : "";
    char *longer = text_format("%.*s%.*s=%.*s\n%s", (int)at, old, SLICE_ARGS(key),
                               SLICE_ARGS(value), old + at);
    free(*labels);
    *labels = longer;
    return true;
}

bool labels_add(char **labels, struct slice pair, struct error *error)
{
    if (!slice_holds(pair, '='))
        return error_invalid(error, "write KEY=VALUE, such as project=llm");
    struct slice key = slice_cut(&pair, '=');
    return insert(labels, key, pair, error);
}

struct slice labels_get(const char *labels, struct slice key)
{
    for (struct slice rest = slice_of(labels); rest.size;) {
        struct slice line = slice_cut(&rest, '\n');
        if (slice_equal(slice_cut(&line, '='), key))
            return line;
    }
    return (struct slice){0};
}

void labels_remove(char **labels, struct slice key)
{
    struct slice value = labels_get(*labels, key);
    if (!value.size)
        return;
    const char *next = value.data + value.size + 1;
    memmove(*labels + (value.data - *labels) - key.size - 1, next, strlen(next) + 1);
    if (!**labels) {
        free(*labels);
        *labels = NULL;
    }
}

void labels_encode(const char *labels, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    for (struct slice rest = slice_of(labels); rest.size;) {
        struct slice line = slice_cut(&rest, '\n');
        msgpack_put_string(msgpack_item(map), slice_cut(&line, '='));
        msgpack_put_string(out, line);
    }
}

bool labels_decode(char **labels, struct slice map, struct error *error)
{
    bool ok = msgpack_is(map, MSGPACK_MAP);
    struct slice rest = msgpack_items(map);
    for (struct slice key, value; ok && msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        ok = msgpack_is(value, MSGPACK_STRING);
        if (ok && !insert(labels, msgpack_bytes(key), msgpack_bytes(value), error))
            return false;
    }
    return ok || error_invalid(error, "write an object of strings, such as {\"project\": \"llm\"}");
}

void labels_format(struct buffer *out, struct slice map)
{
    const char *separator = "";
    struct slice rest = msgpack_items(map);
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);
         separator = ", ")
        buffer_printf(out, "%s%.*s=%.*s", separator, SLICE_ARGS(msgpack_bytes(key)),
                      SLICE_ARGS(msgpack_bytes(value)));
}
