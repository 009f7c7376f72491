#include "govern/queue.h"

#include <math.h>

void queue_init(struct queue *queue, const struct accounts *accounts)
{
    *queue = (struct queue){accounts, memory_zeroed(accounts->count, sizeof(*queue->heaps))};
}

void queue_free(struct queue *queue)
{
    for (size_t i = 0; i < queue->accounts->count; i++)
        heap_free(&queue->heaps[i]);
    free(queue->heaps);
}

static struct heap *heap_of(const struct queue *queue, const struct account *account)
{
    return &queue->heaps[account - queue->accounts->all];
}

static struct heap_item entry_item(int64_t priority, int64_t arrival, void *entry)
{
    return (struct heap_item){{0, -(double)priority, (double)arrival}, entry};
}

/* Precondition: it has entries below it. */
static struct heap_item account_item(const struct queue *queue, struct account *account)
{
    const struct assets *capacity = &queue->accounts->capacity;
    double entitled = assets_dominant_share(&account->entitled, capacity);
    double used = assets_dominant_share(&account->inner[BOOK_PLANNED], capacity);
    const struct heap_item *best = heap_top(heap_of(queue, account));
    /* Those that are entitled to nothing come last, and take turns. */
    double served = entitled > 0 ? used / entitled : 0x1p30 * (1 + used);
    return (struct heap_item){{served, best->keys[1], best->keys[2]}, account};
}

void queue_add(struct queue *queue, const struct account *leaf, int64_t priority, int64_t arrival,
               void *entry)
{
    heap_push(heap_of(queue, leaf), entry_item(priority, arrival, entry));
}

void queue_settle(struct queue *queue)
{
    for (size_t i = queue->accounts->count; --i > 0;) {
        struct account *account = &queue->accounts->all[i];
        if (queue->heaps[i].all.count)
            heap_push(heap_of(queue, account->parent), account_item(queue, account));
    }
}

/* Precondition: the queue is not empty. */
static struct account *front_leaf(const struct queue *queue)
{
    struct account *account = queue->accounts->all;
    while (account->child_count)
        account = heap_top(heap_of(queue, account))->value;
    return account;
}

void *queue_front(const struct queue *queue)
{
    return queue->heaps[0].all.count ? heap_top(heap_of(queue, front_leaf(queue)))->value : NULL;
}

static void reconsider(struct queue *queue, struct account *leaf)
{
    for (struct account *account = leaf; account->parent; account = account->parent) {
        struct heap *siblings = heap_of(queue, account->parent);
        if (heap_top(heap_of(queue, account)))
            heap_replace_top(siblings, account_item(queue, account));
        else
            heap_pop(siblings);
    }
}

void queue_drop_front(struct queue *queue)
{
    struct account *leaf = front_leaf(queue);
    heap_pop(heap_of(queue, leaf));
    reconsider(queue, leaf);
}

void queue_renew_front(struct queue *queue, int64_t priority, int64_t arrival)
{
    struct account *leaf = front_leaf(queue);
    struct heap *entries = heap_of(queue, leaf);
    heap_replace_top(entries, entry_item(priority, arrival, heap_top(entries)->value));
    reconsider(queue, leaf);
}
