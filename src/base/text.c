#include "base/text.h"

char *text_copy(const char *text)
{
    return text ? slice_copy(slice_of(text)) : NULL;
}

char *text_format(const char *format, ...)
{
    struct buffer out = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&out, format, arguments);
    va_end(arguments);
    return buffer_take(&out);
}

/* The ranges are those of table 3-7 in the Unicode standard. */
size_t text_character_size(struct slice text)
{
    const unsigned char *bytes = (const unsigned char *)text.data;
    if (text.size == 0)
        return 0;
    if (bytes[0] < 0x80)
        return 1;
    size_t size = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4 || text.size < size)
        return 0;
    unsigned low = bytes[0] == 0xE0 ? 0xA0 : bytes[0] == 0xF0 ? 0x90 : 0x80;
    unsigned high = bytes[0] == 0xED ? 0x9F : bytes[0] == 0xF4 ? 0x8F : 0xBF;
    if (bytes[1] < low || bytes[1] > high)
        return 0;
    for (size_t i = 2; i < size; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
    }
    return size;
}

bool text_is_utf8(struct slice text)
{
    for (size_t size; (size = text_character_size(text));)
        text = slice_skip(text, size);
    return text.size == 0;
}

void text_append_printable(struct buffer *out, struct slice text)
{
    while (text.size) {
        const unsigned char *bytes = (const unsigned char *)text.data;
        size_t size = text_character_size(text);
        bool control = bytes[0] < 0x20 || bytes[0] == 0x7F ||
                       (size == 2 && bytes[0] == 0xC2 && bytes[1] < 0xA0);
        if (size == 0 || control) {
            buffer_printf(out, "\\x%02x", bytes[0]);
            size = 1;
        } else {
            buffer_append(out, bytes, size);
        }
        text = slice_skip(text, size);
    }
}

const char *text_shown(char room[TEXT_SHOWN_BYTES], struct slice text)
{
    enum {
        MARGIN = sizeof("\\xc2\\x80...")
    };
    struct buffer out = {0};
    while (text.size && out.size < TEXT_SHOWN_BYTES - MARGIN) {
        size_t size = text_character_size(text);
        size += size == 0;
        text_append_printable(&out, (struct slice){text.data, size});
        text = slice_skip(text, size);
    }
    if (text.size)
        buffer_append_text(&out, "...");
    memcpy(room, buffer_text(&out), out.size + 1);
    buffer_free(&out);
    return room;
}

bool text_is_under(const char *path, struct slice top)
{
    return top.size && strncmp(path, top.data, top.size) == 0 &&
           (!path[top.size] || path[top.size] == '/' || top.data[top.size - 1] == '/');
}
