#include "wire/json_text.h"

#include <stdint.h>

#include "base/text.h"

enum {
    REPLACEMENT = 0xFFFD,
};

static const char escape_letters[] = "\"\\bfnrt";
static const char escaped_bytes[] = "\"\\\b\f\n\r\t";

static struct slice contents_of(struct slice literal)
{
    return (struct slice){literal.data + 1, literal.size - 2};
}

/* Takes one byte or one escape, and returns the byte or the UTF-16 unit. */
static uint32_t take_unit(struct slice *rest)
{
    const char *at = rest->data;
    if (at[0] != '\\') {
        *rest = slice_skip(*rest, 1);
        return (unsigned char)at[0];
    }
    if (at[1] != 'u') {
        const char *letter = strchr(escape_letters, at[1]);
        *rest = slice_skip(*rest, 2);
        return (unsigned char)(letter ? escaped_bytes[letter - escape_letters] : at[1]);
    }
    uint32_t unit = 0;
    for (int i = 2; i < 6; i++)
        unit = unit * 16 + (uint32_t)text_hex_digit(at[i]);
    *rest = slice_skip(*rest, 6);
    return unit;
}

static uint32_t take_escaped_character(struct slice *rest)
{
    uint32_t high = take_unit(rest);
    if (high < 0xD800 || high > 0xDFFF)
        return high;
    struct slice after = *rest;
    uint32_t low = after.size ? take_unit(&after) : 0;
    if (high > 0xDBFF || low < 0xDC00 || low > 0xDFFF)
        return REPLACEMENT;
    *rest = after;
    return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

static void append_character(struct buffer *out, uint32_t code)
{
    static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
    size_t more = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    unsigned char bytes[4];
    for (size_t i = more; i > 0; i--, code >>= 6)
        bytes[i] = 0x80 | (code & 0x3F);
    bytes[0] = (unsigned char)(leads[more] | code);
    buffer_append(out, bytes, more + 1);
}

struct slice json_text_decode(struct slice literal, struct buffer *space)
{
    struct slice rest = contents_of(literal);
    const char *escape = memchr(rest.data, '\\', rest.size);
    if (!escape)
        return rest;
    space->size = 0;
    do {
        size_t plain = (size_t)(escape - rest.data);
        buffer_append(space, rest.data, plain);
        rest = slice_skip(rest, plain);
        append_character(space, take_escaped_character(&rest));
    } while ((escape = memchr(rest.data, '\\', rest.size)));
    buffer_append_slice(space, rest);
    return buffer_slice(space);
}

bool json_text_is(struct slice literal, const char *word)
{
    struct slice rest = contents_of(literal);
    for (; *word; word++) {
        if (!rest.size || take_unit(&rest) != (unsigned char)*word)
            return false;
    }
    return !rest.size;
}

void json_text_append(struct buffer *out, struct slice text)
{
    buffer_append_text(out, "\"");
    while (text.size) {
        unsigned char byte = (unsigned char)text.data[0];
        const char *special = byte ? strchr(escaped_bytes, byte) : NULL;
        size_t size = text_character_size(text);
        if (special)
            buffer_printf(out, "\\%c", escape_letters[special - escaped_bytes]);
        else if (byte < ' ')
            buffer_printf(out, "\\u%04x", byte);
        else if (size)
            buffer_append(out, text.data, size);
        else
            append_character(out, REPLACEMENT);
        text = slice_skip(text, size ? size : 1);
    }
    buffer_append_text(out, "\"");
}
