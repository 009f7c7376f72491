/* Growable typed arrays. A zeroed array is empty. The macros evaluate `array` more than once. */
#pragma once

#include "base/memory.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarators */
#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

/* Declares `item`, a pointer to each item in turn. The array must not grow meanwhile. */
#define ARRAY_EACH(item, array)                                                                    \
    for (__typeof__(*(array)->items) *item = (array)->items;                                       \
         (array)->count && item < (array)->items + (array)->count; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

#define ARRAY_PUSH(array, ...)                                                                     \
    do {                                                                                           \
        if ((array)->count == (array)->capacity) {                                                 \
            (array)->capacity = (array)->capacity ? 2 * (array)->capacity : 4;                     \
            (array)->items =                                                                       \
                memory_resize((array)->items, (array)->capacity, sizeof(*(array)->items));         \
        }                                                                                          \
        (array)->items[(array)->count] = (__VA_ARGS__);                                            \
        (array)->count++;                                                                          \
    } while (0)

#define ARRAY_RESERVE(array, wanted)                                                               \
    do {                                                                                           \
        if ((array)->capacity < (wanted)) {                                                        \
            (array)->capacity = (wanted);                                                          \
            (array)->items =                                                                       \
                memory_resize((array)->items, (array)->capacity, sizeof(*(array)->items));         \
        }                                                                                          \
    } while (0)

#define ARRAY_FREE(array)                                                                          \
    do {                                                                                           \
        free((array)->items);                                                                      \
        (array)->items = NULL;                                                                     \
        (array)->count = (array)->capacity = 0;                                                    \
    } while (0)
