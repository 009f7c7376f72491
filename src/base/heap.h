/* A binary heap of pointers, least first by three keys in turn. Zeroed, it is empty. */
#pragma once

#include <stdbool.h>

#include "base/array.h"

struct heap_item {
    double keys[3];
    void *value;
};

struct heap {
    ARRAY(struct heap_item) all; /* the least is the first */
};

static inline bool heap_goes_before(const struct heap_item *a, const struct heap_item *b)
{
    if (a->keys[0] != b->keys[0])
        return a->keys[0] < b->keys[0];
    return a->keys[1] != b->keys[1] ? a->keys[1] < b->keys[1] : a->keys[2] < b->keys[2];
}

/* NULL if it is empty. */
static inline const struct heap_item *heap_top(const struct heap *heap)
{
    return heap->all.count ? heap->all.items : NULL;
}

void heap_push(struct heap *heap, struct heap_item item);

/* Precondition of these two: it is not empty. */
struct heap_item heap_pop(struct heap *heap);
void heap_replace_top(struct heap *heap, struct heap_item item);

static inline void heap_free(struct heap *heap)
{
    ARRAY_FREE(&heap->all);
}
