/* Growable bytes. A zeroed buffer is empty and ready for use. */
#pragma once

#include <stdarg.h>

#include "base/slice.h"

struct buffer {
    char *data;
    size_t size;
    size_t capacity;
};

void buffer_free(struct buffer *buffer);

/* Makes room for `more` bytes and returns where they go. The caller then adds to `size`. */
__attribute__((returns_nonnull)) char *buffer_reserve(struct buffer *buffer, size_t more);

void buffer_append(struct buffer *buffer, const void *data, size_t size);
__attribute__((format(printf, 2, 3))) void buffer_printf(struct buffer *buffer, const char *format,
                                                         ...);
__attribute__((format(printf, 2, 0))) void buffer_vprintf(struct buffer *buffer, const char *format,
                                                          va_list arguments);

/* Drops the first `count` bytes, moving the rest. */
void buffer_consume(struct buffer *buffer, size_t count);

/* The contents as a C string, valid until the next change. */
__attribute__((returns_nonnull)) const char *buffer_text(struct buffer *buffer);

/* The contents as a C string that the caller frees. The buffer is left empty. */
__attribute__((returns_nonnull)) char *buffer_take(struct buffer *buffer);

static inline struct slice buffer_slice(const struct buffer *buffer)
{
    return (struct slice){buffer->data, buffer->size};
}

static inline void buffer_append_slice(struct buffer *buffer, struct slice slice)
{
    buffer_append(buffer, slice.data, slice.size);
}

static inline void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}
