#include "schedule/line.h"

#include <assert.h>

#include "schedule/reservation.h"

void lines_init(struct lines *lines, struct fleet *fleet)
{
    size_t count = consumer_tree_count(fleet->governance->consumers);
    *lines = (struct lines){.fleet = fleet,
                            .by_consumer = memory_zeroed(count, sizeof(*lines->by_consumer)),
                            .generation = 1};
    for (size_t i = 0; i < count; i++)
        list_init(&lines->by_consumer[i]);
}

void lines_free(struct lines *lines)
{
    lines_tidy(lines);
    assert(!lines->all.count);
    ARRAY_FREE(&lines->all);
    map_free(&lines->by_key);
    map_free(&lines->shapes);
    free(lines->by_consumer);
}

static struct slice bytes_of(const struct line_key *key)
{
    return (struct slice){(const char *)key, sizeof(*key)};
}

static struct line *find_or_add(struct lines *lines, const struct line_key *key)
{
    struct line *line = map_get(&lines->by_key, bytes_of(key));
    if (line)
        return line;
    line = memory_aligned(sizeof(*line));
    *line = line_of(*key);
    list_init(&line->tickets);
    list_append(&lines->by_consumer[key->consumer->index], &line->link);
    map_put(&lines->by_key, bytes_of(&line->key), line);
    ARRAY_PUSH(&lines->all, line);
    key->shape->line_count++;
    return line;
}

static int64_t arrival_at(const struct list *link)
{
    return CONTAINER_OF(link, struct allocation, ticket.link)->stake.arrival;
}

/* From both ends at once: a new request belongs at the back, and a requeued one near the front. */
static struct list *position_for(struct line *line, int64_t arrival)
{
    struct list *front = line->tickets.next;
    for (struct list *back = &line->tickets;; front = front->next, back = back->previous) {
        if (back->previous == &line->tickets || arrival_at(back->previous) < arrival)
            return back;
        if (arrival_at(front) > arrival)
            return front;
    }
}

static void note_new_head(struct line *line)
{
    reservation_drop(line);
    line->failed_in = line->explained_in = 0;
}

void lines_join(struct lines *lines, struct allocation *allocation, const struct line_key *key,
                int64_t members, bool is_ready, int64_t now_ms)
{
    struct ticket *ticket = &allocation->ticket;
    struct line *line = find_or_add(lines, key);
    if (ticket->line != line || !is_ready)
        lines_leave(allocation, now_ms);
    line->members += members - ticket->members;
    ticket->line = line;
    ticket->members = members;
    if (!is_ready || !list_is_empty(&ticket->link))
        return;
    list_append(position_for(line, allocation->stake.arrival), &ticket->link);
    if (line_head(line) != allocation)
        return;
    ticket->has_headed = true;
    note_new_head(line);
}

void lines_leave(struct allocation *allocation, int64_t now_ms)
{
    struct ticket *ticket = &allocation->ticket;
    if (!ticket->line)
        return;
    bool was_head = line_head(ticket->line) == allocation;
    list_remove(&ticket->link);
    struct allocation *next = line_head(ticket->line);
    if (was_head)
        note_new_head(ticket->line);
    if (was_head && next && now_ms && !next->ticket.has_headed) {
        next->ticket.has_headed = true;
        next->ticket.headed_at_ms = now_ms;
    }
    ticket->line->members -= ticket->members;
    ticket->line = NULL;
    ticket->members = 0;
}

void lines_tidy(struct lines *lines)
{
    size_t kept = 0;
    for (size_t i = 0; i < lines->all.count; i++) {
        struct line *line = line_at(lines, i);
        if (line->members) {
            lines->all.items[kept++] = line;
            continue;
        }
        map_remove(&lines->by_key, bytes_of(&line->key));
        list_remove(&line->link);
        line->key.shape->line_count--;
        buffer_free(&line->explanation);
        free(line);
    }
    lines->all.count = kept;
    ARRAY(struct shape *) unused = {0};
    MAP_EACH (entry, &lines->shapes) {
        if (!((struct shape *)entry->value)->line_count)
            ARRAY_PUSH(&unused, entry->value);
    }
    ARRAY_EACH (shape, &unused)
        shape_destroy(map_remove(&lines->shapes, buffer_slice(&(*shape)->key)));
    ARRAY_FREE(&unused);
}
