/* The differences: YAML has no surrogate pairs, no tabs around the document, and no line break
 * before a key's colon; and in a string it refuses or folds some characters that JSON leaves raw.
 * Respelling stops at the first thing that JSON cannot hold, since the rest is then YAML. */
#include "wire/yaml_json.h"

#include "base/text.h"
#include "wire/charset.h"

/* The unit of the \uXXXX at `at`, or 0. */
static unsigned escaped_unit(struct slice text, size_t at)
{
    if (text.size < at + 6 || text.data[at] != '\\' || text.data[at + 1] != 'u')
        return 0;
    unsigned unit = 0;
    for (size_t i = at + 2; i < at + 6; i++) {
        int digit = text_hex_digit(text.data[i]);
        if (digit < 0)
            return 0;
        unit = unit << 4 | (unsigned)digit;
    }
    return unit;
}

/* DEL, the C1 controls and the line and paragraph separators; 0 for any other character. */
static unsigned awkward_character(struct slice text)
{
    const unsigned char *bytes = (const unsigned char *)text.data;
    if (bytes[0] == 0x7F)
        return 0x7F;
    if (bytes[0] == 0xC2 && text_character_size(text) && bytes[1] < 0xA0)
        return bytes[1];
    return slice_starts_with(text, "\u2028")   ? 0x2028
           : slice_starts_with(text, "\u2029") ? 0x2029
                                               : 0;
}

/* Takes the string that `rest` starts with, and returns what follows it. */
static struct slice respell_string(struct slice rest, struct buffer *out)
{
    int columns_lost = 0;
    buffer_append_text(out, "\"");
    rest = slice_skip(rest, 1);
    while (rest.size && rest.data[0] != '"') {
        unsigned joined = charset_join_surrogates(escaped_unit(rest, 0), escaped_unit(rest, 6));
        unsigned awkward = awkward_character(rest);
        size_t size = rest.data[0] == '\\' && rest.size > 1 ? 2 : 1;
        if (joined) {
            buffer_printf(out, "\\U%08X", joined);
            columns_lost += 2;
            size = 12;
        } else if (awkward) {
            buffer_printf(out, "\\u%04X", awkward);
            size = text_character_size(rest);
        } else {
            buffer_append(out, rest.data, size);
        }
        rest = slice_skip(rest, size);
    }
    if (rest.size == 0)
        return rest;
    buffer_append_text(out, "\"");
    if (columns_lost)
        buffer_printf(out, "%*s", columns_lost, "");
    return slice_skip(rest, 1);
}

struct slice yaml_json_respell(struct slice text, struct buffer *room)
{
    struct slice start = slice_trim(text);
    if (!slice_starts_with(start, "{") && !slice_starts_with(start, "["))
        return text;
    size_t token_end = 0; /* in `room`, of the last thing that was not white space */
    while (text.size) {
        char next = text.data[0];
        if (next == '"') {
            text = respell_string(text, room);
            token_end = room->size;
            continue;
        }
        if (!next || !strchr(" \t\r\n{}[],:+-.0123456789Eaeflnrstu", next))
            break;
        buffer_append(room, next == '\t' ? " " : &next, 1);
        if (next == ':' && token_end && room->data[token_end - 1] == '"') {
            memmove(room->data + token_end + 1, room->data + token_end, room->size - token_end - 1);
            room->data[token_end] = ':';
        }
        if (!strchr(" \t\r\n", next))
            token_end = room->size;
        text = slice_skip(text, 1);
    }
    buffer_append_slice(room, text);
    return buffer_slice(room);
}
