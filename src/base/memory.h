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
