#include "base/slice.h"

#include <ctype.h>

#include "base/memory.h"

bool slice_ends_with(struct slice slice, const char *suffix)
{
    size_t size = strlen(suffix);
    return slice.size >= size && slice_is(slice_skip(slice, slice.size - size), suffix);
}

static int lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c;
}

bool slice_is_any_case(struct slice slice, const char *text)
{
    for (size_t i = 0; i < slice.size; i++) {
        if (!text[i] || lower(slice.data[i]) != lower(text[i]))
            return false;
    }
    return !text[slice.size];
}

struct slice slice_trim(struct slice slice)
{
    while (slice.size && isspace((unsigned char)slice.data[0]))
        slice = slice_skip(slice, 1);
    while (slice.size && isspace((unsigned char)slice.data[slice.size - 1]))
        slice.size--;
    return slice;
}

struct slice slice_cut(struct slice *rest, char separator)
{
    const char *found = rest->size ? memchr(rest->data, separator, rest->size) : NULL;
    struct slice head = {rest->data, found ? (size_t)(found - rest->data) : rest->size};
    *rest = slice_skip(*rest, head.size + (found != NULL));
    return head;
}

char *slice_copy(struct slice slice)
{
    char *copy = memory_alloc(slice.size + 1);
    if (slice.size)
        memcpy(copy, slice.data, slice.size);
    copy[slice.size] = '\0';
    return copy;
}
