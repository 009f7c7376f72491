#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Formats into a copy, so that the arguments may point into the message itself. */
__attribute__((format(printf, 3, 0))) static void write_at(struct error *error, size_t offset,
                                                           const char *format, va_list arguments)
{
    char text[sizeof(error->message)];
    vsnprintf(text, sizeof(text) - offset, format, arguments);
    memcpy(error->message + offset, text, strlen(text) + 1);
}

void error_fill(struct error *error, enum error_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error->code = code;
    write_at(error, 0, format, arguments);
    va_end(arguments);
}

void error_append(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_at(error, strlen(error->message), format, arguments);
    va_end(arguments);
}

void error_fill_system(struct error *error, const char *format, ...)
{
    int cause = errno;
    va_list arguments;
    va_start(arguments, format);
    error->code = ERROR_FAILED;
    write_at(error, 0, format, arguments);
    va_end(arguments);
    error_append(error, ": %s", strerror(cause));
    errno = cause;
}

void error_fill_prefix(struct error *error, const char *format, ...)
{
    struct error inner = *error;
    va_list arguments;
    va_start(arguments, format);
    write_at(error, 0, format, arguments);
    va_end(arguments);
    error_append(error, ": %s", inner.message);
}
