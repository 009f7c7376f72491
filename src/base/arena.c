#include "base/arena.h"

#include <assert.h>
#include <stdalign.h>
#include <stdint.h>

#include "base/memory.h"

enum {
    FIRST_BLOCK_BYTES = 256,
    LARGEST_BLOCK_BYTES = 1 << 20,
};

struct arena_block {
    struct arena_block *next;
    size_t size;
    alignas(max_align_t) char bytes[];
};

void arena_free(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    arena->used = 0;
}

static void *take(struct arena *arena, size_t size, size_t alignment)
{
    struct arena_block *block = arena->blocks;
    size_t start = (arena->used + alignment - 1) & ~(alignment - 1);
    if (!block || start + size > block->size) {
        size_t room = block ? 2 * block->size : FIRST_BLOCK_BYTES;
        room = room < LARGEST_BLOCK_BYTES ? room : LARGEST_BLOCK_BYTES;
        room = room > size ? room : size;
        block = memory_zeroed(1, sizeof(*block) + room);
        block->next = arena->blocks;
        block->size = room;
        arena->blocks = block;
        start = 0;
    }
    arena->used = start + size;
    return block->bytes + start;
}

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    assert(size == 0 || count < SIZE_MAX / 4 / size);
    return take(arena, count * size, alignof(max_align_t));
}

char *arena_copy(struct arena *arena, struct slice text)
{
    char *copy = take(arena, text.size + 1, 1);
    if (text.size)
        memcpy(copy, text.data, text.size);
    return copy;
}
