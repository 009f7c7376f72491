#include "base/memory.h"

#include <stdio.h>

static void *checked(void *block)
{
    if (!block) {
        fputs("tutti: out of memory\n", stderr);
        abort();
    }
    return block;
}

void *memory_alloc(size_t size)
{
    return checked(malloc(size ? size : 1));
}

void *memory_zeroed(size_t count, size_t size)
{
    return checked(calloc(count ? count : 1, size ? size : 1));
}

void *memory_resize(void *block, size_t count, size_t size)
{
    return checked(reallocarray(block, count ? count : 1, size ? size : 1));
}
