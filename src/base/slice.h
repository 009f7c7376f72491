/* A view of bytes that someone else owns. It need not end in NUL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

struct slice {
    const char *data;
    size_t size;
};

#define SLICE(literal) ((struct slice){"" literal, sizeof(literal) - 1})

/* The two arguments of "%.*s". */
#define SLICE_ARGS(slice) (int)(slice).size, ((slice).data ? (slice).data : "")

/* NULL gives the empty slice. */
static inline struct slice slice_of(const char *text)
{
    return (struct slice){text, text ? strlen(text) : 0};
}

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool slice_is(struct slice slice, const char *text)
{
    return slice_equal(slice, slice_of(text));
}

/* Precondition: count <= slice.size. */
static inline struct slice slice_skip(struct slice slice, size_t count)
{
    return count ? (struct slice){slice.data + count, slice.size - count} : slice;
}

static inline bool slice_starts_with(struct slice slice, const char *prefix)
{
    size_t size = strlen(prefix);
    return slice.size >= size && (size == 0 || memcmp(slice.data, prefix, size) == 0);
}

static inline bool slice_holds(struct slice slice, char byte)
{
    return slice.size && memchr(slice.data, byte, slice.size);
}

bool slice_ends_with(struct slice slice, const char *suffix);

/* Compares without regard to the case of ASCII letters. */
bool slice_is_any_case(struct slice slice, const char *text);

/* Without leading and trailing ASCII white space. */
struct slice slice_trim(struct slice slice);

/* Returns what precedes the first `separator`, or all of *rest, and leaves what follows in *rest.
 */
struct slice slice_cut(struct slice *rest, char separator);

/* A NUL-terminated copy, to be released with free(). */
char *slice_copy(struct slice slice);
