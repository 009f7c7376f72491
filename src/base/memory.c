#include "base/memory.h"

#include <stdio.h>
#include <sys/mman.h>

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

void *memory_aligned(size_t size)
{
    const size_t line = 64;
    size = (size + line - 1) / line * line;
    return checked(aligned_alloc(line, size));
}

void *memory_table(size_t size)
{
    void *table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    table = checked(table == MAP_FAILED ? NULL : table);
    madvise(table, size, MADV_HUGEPAGE);
    return table;
}

void memory_table_free(void *table, size_t size)
{
    munmap(table, size);
}
