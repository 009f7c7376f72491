#include "cloud/reply.h"

#include <ctype.h>
#include <math.h>

#include "base/text.h"
#include "base/units.h"

enum {
    MOST_TRIES = 200, /* each may read to the end */
    LONGEST_TEXT = 1000,
    LONGEST_QUOTE = 300,
};

json_t *reply_find(struct slice output, const char *key)
{
    json_t *best = NULL;
    if (slice_starts_with(output, "\xEF\xBB\xBF"))
        output = slice_skip(output, 3);
    for (int failures = 0; (output = slice_trim(output)).size && failures < MOST_TRIES;) {
        json_error_t end;
        json_t *found = output.data[0] != '{'
                            ? NULL
                            : json_loadb(output.data, output.size,
                                         JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL, &end);
        if (!found) {
            failures += output.data[0] == '{';
            slice_cut(&output, '\n');
            continue;
        }
        output = slice_skip(output, (size_t)end.position);
        bool is_better = reply_get(found, key) || !reply_get(best, key);
        json_decref(is_better ? best : found);
        best = is_better ? found : best;
    }
    return best;
}

json_t *reply_get(json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    if (!value) {
        struct buffer snake = {0};
        for (const char *at = key; *at; at++)
            buffer_printf(&snake, isupper((unsigned char)*at) ? "_%c" : "%c",
                          tolower((unsigned char)*at));
        value = json_object_get(object, buffer_text(&snake));
        buffer_free(&snake);
    }
    return json_is_null(value) ? NULL : value;
}

const char *reply_text(json_t *object, const char *key)
{
    const char *text = json_string_value(reply_get(object, key));
    for (const char *at = text; at && *at; at++) {
        if (iscntrl((unsigned char)*at) || at - text == LONGEST_TEXT)
            return NULL;
    }
    return text && *text ? text : NULL;
}

bool reply_is(json_t *object, const char *key, const char *word)
{
    return slice_is_any_case(slice_of(reply_text(object, key)), word);
}

double reply_number(json_t *value)
{
    double number;
    value = json_is_array(value) ? json_array_get(value, 1) : value;
    if (json_is_number(value))
        return json_number_value(value);
    return units_parse_number(slice_trim(slice_of(json_string_value(value))), &number) ? number
                                                                                       : NAN;
}

json_t *reply_item(json_t *list, size_t index)
{
    return json_is_object(list) && !index ? list : json_array_get(list, index);
}

void reply_quote(json_t *reply, struct slice output, struct buffer *out)
{
    const char *message = json_string_value(reply_get(reply, "message"));
    struct slice text = slice_of(message ? message : json_string_value(reply_get(reply, "error")));
    for (struct slice rest = text.size ? (struct slice){0} : slice_trim(output); rest.size;)
        text = slice_trim(slice_cut(&rest, '\n'));
    text.size = text.size < LONGEST_QUOTE ? text.size : LONGEST_QUOTE;
    text_append_printable(out, text.size ? text : SLICE("it said nothing"));
}
