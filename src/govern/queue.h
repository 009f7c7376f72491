/* The order in which waiting work is offered capacity: higher priority first, then arrival. */
#pragma once

#include <stdint.h>

#include "base/list.h"
#include "govern/consumer.h"

/* A place in the queue, embedded in the work that waits. Work that returns to the queue keeps its
 * ticket, and so its old position. */
struct ticket {
    struct list link;
    const struct consumer *consumer; /* NULL if the configuration no longer has it */
    int64_t priority;
    int64_t arrival; /* a serial number */
};

/* `queue` is a list of tickets, first in line first. */
void queue_insert(struct list *queue, struct ticket *ticket);
