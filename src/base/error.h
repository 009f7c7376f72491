/* An error is a code and a sentence. A function that can fail returns false or NULL and fills the
 * caller's `struct error`; each caller on the way up may add its context. */
#pragma once

#include <stdbool.h>

/* These numbers travel over RPC. */
enum error_code {
    ERROR_FAILED = 1,
    ERROR_INVALID = 2, /* bad usage or input */
    ERROR_UNPLACEABLE = 3,
    ERROR_NOT_FOUND = 4,
    ERROR_DENIED = 5,
    ERROR_UNAVAILABLE = 6, /* worth trying again */
};

struct error {
    enum error_code code;
    char message[1024]; /* the cause and the fix: lower case, no final stop */
};

/* Each fills the error and is false, so that `return error_set(...)` fails a function. */
#define error_set(...) (error_fill(__VA_ARGS__), error_false())
#define error_invalid(error, ...) error_set(error, ERROR_INVALID, __VA_ARGS__)
/* ERROR_FAILED, with ": " and the text of errno at the end. Keeps errno. */
#define error_system(...) (error_fill_system(__VA_ARGS__), error_false())
/* Puts context and ": " before the message. */
#define error_prefix(...) (error_fill_prefix(__VA_ARGS__), error_false())

__attribute__((format(printf, 3, 4))) void error_fill(struct error *error, enum error_code code,
                                                      const char *format, ...);
__attribute__((format(printf, 2, 3))) void error_fill_system(struct error *error,
                                                             const char *format, ...);
__attribute__((format(printf, 2, 3))) void error_fill_prefix(struct error *error,
                                                             const char *format, ...);

/* Adds to the end of the message. */
__attribute__((format(printf, 2, 3))) void error_append(struct error *error, const char *format,
                                                        ...);

/* Inline so that static analysis sees the result, and a call so that it may go unused. */
static inline bool error_false(void)
{
    return false;
}
