/* Allocation that aborts when memory runs out. Check any size that a client controls first. */
#pragma once

#include <stddef.h>
#include <stdlib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* A zeroed `type`, to be released with free(). */
#define MEMORY_NEW(type) ((type *)memory_zeroed(1, sizeof(type)))

__attribute__((returns_nonnull)) void *memory_alloc(size_t size);
__attribute__((returns_nonnull)) void *memory_zeroed(size_t count, size_t size);
__attribute__((returns_nonnull)) void *memory_resize(void *block, size_t count, size_t size);

/* At the start of a cache line; to be released with free(). */
__attribute__((returns_nonnull)) void *memory_aligned(size_t size);

/* Zeroed and page-aligned, for a large table that is read at random. It is in huge pages where the
 * kernel allows, since each look would otherwise miss the TLB too. Untouched, it takes no room. */
__attribute__((returns_nonnull)) void *memory_table(size_t size);
void memory_table_free(void *table, size_t size);
