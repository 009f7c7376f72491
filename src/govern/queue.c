#include "govern/queue.h"

static bool goes_before(const struct ticket *a, const struct ticket *b)
{
    return a->priority != b->priority ? a->priority > b->priority : a->arrival < b->arrival;
}

/* Searches from the back, where nearly every ticket belongs. */
void queue_insert(struct list *queue, struct ticket *ticket)
{
    struct list *next = queue;
    while (next->previous != queue &&
           goes_before(ticket, CONTAINER_OF(next->previous, struct ticket, link)))
        next = next->previous;
    list_append(next, &ticket->link);
}
