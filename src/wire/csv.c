#include "wire/csv.h"

#include "base/text.h"

void csv_append_text(struct buffer *out, struct slice text)
{
    struct buffer field = {0};
    struct slice trimmed = slice_trim(text);
    if (trimmed.size && slice_holds(SLICE("=+-@'"), trimmed.data[0]))
        buffer_append_text(&field, "'");
    text_append_printable(&field, text);
    /* In some locales a spreadsheet divides fields at a semicolon. */
    bool is_quoted = strpbrk(buffer_text(&field), ",;\"") != NULL;
    buffer_append_text(out, is_quoted ? "\"" : "");
    for (size_t i = 0; i < field.size; i++) {
        buffer_append(out, &field.data[i], 1);
        if (field.data[i] == '"')
            buffer_append_text(out, "\"");
    }
    buffer_append_text(out, is_quoted ? "\"" : "");
    buffer_free(&field);
}
