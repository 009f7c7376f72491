#include "base/heap.h"

#include <assert.h>

void heap_push(struct heap *heap, struct heap_item item)
{
    size_t at = heap->all.count;
    ARRAY_PUSH(&heap->all, item);
    struct heap_item *items = heap->all.items;
    for (; at && heap_goes_before(&item, &items[(at - 1) / 2]); at = (at - 1) / 2)
        items[at] = items[(at - 1) / 2];
    items[at] = item;
}

void heap_replace_top(struct heap *heap, struct heap_item item)
{
    struct heap_item *items = heap->all.items;
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < heap->all.count; at = child) {
        child += child + 1 < heap->all.count && heap_goes_before(&items[child + 1], &items[child]);
        if (!heap_goes_before(&items[child], &item))
            break;
        items[at] = items[child];
    }
    items[at] = item;
}

struct heap_item heap_pop(struct heap *heap)
{
    assert(heap->all.count);
    struct heap_item top = heap->all.items[0];
    heap_replace_top(heap, heap->all.items[--heap->all.count]);
    return top;
}
