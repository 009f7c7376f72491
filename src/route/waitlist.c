#include "route/waitlist.h"

struct waitlist_line {
    uint64_t kind;
    struct list waiters;
    struct list link; /* in `by_age` */
};

static struct waiter *first_of(const struct waitlist_line *line)
{
    return CONTAINER_OF(line->waiters.next, struct waiter, link);
}

/* For a line that has a new first waiter, who came later than the last. */
static void move_back(struct waitlist *waitlist, struct waitlist_line *line)
{
    struct list *next = line->link.next;
    while (next != &waitlist->by_age &&
           first_of(CONTAINER_OF(next, struct waitlist_line, link))->number <
               first_of(line)->number)
        next = next->next;
    list_remove(&line->link);
    list_append(next, &line->link);
}

static struct slice key_of(const uint64_t *kind)
{
    return (struct slice){(const char *)kind, sizeof(*kind)};
}

void waitlist_init(struct waitlist *waitlist)
{
    *waitlist = (struct waitlist){0};
    list_init(&waitlist->by_age);
    pthread_mutex_init(&waitlist->lock, NULL);
}

void waitlist_free(struct waitlist *waitlist)
{
    map_free(&waitlist->lines);
    pthread_mutex_destroy(&waitlist->lock);
}

bool waitlist_has_line(struct waitlist *waitlist, uint64_t kind)
{
    if (waitlist_is_empty(waitlist))
        return false;
    pthread_mutex_lock(&waitlist->lock);
    bool found = map_get(&waitlist->lines, key_of(&kind)) != NULL;
    pthread_mutex_unlock(&waitlist->lock);
    return found;
}

bool waitlist_join(struct waitlist *waitlist, struct waiter *waiter, uint64_t kind, size_t limit)
{
    pthread_mutex_lock(&waitlist->lock);
    bool has_room = waitlist->count < limit;
    if (has_room) {
        struct waitlist_line *line = map_get(&waitlist->lines, key_of(&kind));
        if (!line) {
            line = MEMORY_NEW(struct waitlist_line);
            line->kind = kind;
            list_init(&line->waiters);
            list_append(&waitlist->by_age, &line->link);
            map_put(&waitlist->lines, key_of(&line->kind), line);
        }
        list_append(&line->waiters, &waiter->link);
        waiter->line = line;
        waiter->number = waitlist->arrivals++;
        waitlist->count++;
    }
    pthread_mutex_unlock(&waitlist->lock);
    return has_room;
}

bool waitlist_leave(struct waitlist *waitlist, struct waiter *waiter)
{
    struct waitlist_line *line = waiter->line;
    if (!line)
        return false;
    pthread_mutex_lock(&waitlist->lock);
    bool was_first = line->waiters.next == &waiter->link;
    list_remove(&waiter->link);
    waiter->line = NULL;
    waitlist->count--;
    bool goes_on = !list_is_empty(&line->waiters);
    if (!goes_on) {
        list_remove(&line->link);
        free(map_remove(&waitlist->lines, key_of(&line->kind)));
    } else if (was_first) {
        move_back(waitlist, line);
    }
    pthread_mutex_unlock(&waitlist->lock);
    return was_first && goes_on;
}

void waitlist_visit_first(struct waitlist *waitlist,
                          void (*visit)(void *context, struct waiter *waiter), void *context)
{
    if (waitlist_is_empty(waitlist))
        return;
    pthread_mutex_lock(&waitlist->lock);
    LIST_EACH (struct waitlist_line, line, &waitlist->by_age, link)
        visit(context, first_of(line));
    pthread_mutex_unlock(&waitlist->lock);
}
