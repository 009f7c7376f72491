/* Many small allocations that are freed together. A zeroed arena is empty. */
#pragma once

#include "base/slice.h"

struct arena {
    struct arena_block *blocks;
    size_t used; /* of the first block */
};

#define ARENA_NEW(arena, type) ((type *)arena_alloc(arena, 1, sizeof(type)))

void arena_free(struct arena *arena);

/* Zeroed, and aligned for any type. */
__attribute__((returns_nonnull)) void *arena_alloc(struct arena *arena, size_t count, size_t size);

/* A NUL-terminated copy. */
__attribute__((returns_nonnull)) char *arena_copy(struct arena *arena, struct slice text);
