/* NUL-terminated strings and UTF-8. Returned strings are released with free(). */
#pragma once

#include "base/buffer.h"
#include "base/slice.h"

/* NULL gives NULL. */
char *text_copy(const char *text);

__attribute__((format(printf, 1, 2), returns_nonnull)) char *text_format(const char *format, ...);

/* The size in bytes of the well-formed UTF-8 character that `text` starts with, or 0. */
size_t text_character_size(struct slice text);

bool text_is_utf8(struct slice text);

/* Whether a path, of a consumer or a file, is `top` or lies below it. */
bool text_is_under(const char *path, struct slice top);

/* Appends `text` in a form that is safe on one line of a terminal or log: control characters and
 * bytes that are not UTF-8 become \xNN. */
void text_append_printable(struct buffer *out, struct slice text);

/* The value of a hexadecimal digit in either case, or -1. */
static inline int text_hex_digit(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    int lower = digit | 0x20;
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

/* A user's text for use inside a message: printable, and cut short with "..." if it is long. The
 * string lasts to the end of the enclosing block. */
#define TEXT_SHOWN(slice) text_shown((char[TEXT_SHOWN_BYTES]){0}, slice)

enum {
    TEXT_SHOWN_BYTES = 100
};

const char *text_shown(char room[TEXT_SHOWN_BYTES], struct slice text);
