/* The order in which one group's waiting work is offered capacity. From the root down, it goes to
 * the child that has the least of its entitlement; then by the request's priority, and its arrival.
 */
#pragma once

#include "base/heap.h"
#include "govern/account.h"

struct queue {
    const struct accounts *accounts;
    struct heap *heaps; /* by account: a leaf's entries, or the children that have any */
};

void queue_init(struct queue *queue, const struct accounts *accounts);
void queue_free(struct queue *queue);

/* Fill an empty queue with the first, and then call the second once. */
void queue_add(struct queue *queue, const struct account *leaf, int64_t priority, int64_t arrival,
               void *entry);
void queue_settle(struct queue *queue);

/* The entry whose turn it is, or NULL. */
void *queue_front(const struct queue *queue);

/* Each ends that turn: it leaves, or goes back as another request. Its consumer's use is looked at
 * again; others keep the places that they had. */
void queue_drop_front(struct queue *queue);
void queue_renew_front(struct queue *queue, int64_t priority, int64_t arrival);
