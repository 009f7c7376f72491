#include "place/vacancies.h"

#include <string.h>

static size_t room_size(size_t part_count)
{
    return offsetof(struct room_left, parts) + part_count * sizeof(int16_t);
}

static struct slice key_of(const struct room_left *room)
{
    return (struct slice){(const char *)room, room_size(room->part_count)};
}

static void seat(struct vacancies *all, struct vacancy_kind *kind, size_t position, uint32_t slot)
{
    kind->slots.items[position] = slot;
    all->slots.items[slot].kind = kind;
    all->slots.items[slot].position = (uint32_t)position;
}

/* Fills a hole in the kind's heap, moving it up or down to where `slot` belongs. */
static void sift(struct vacancies *all, struct vacancy_kind *kind, size_t hole, uint32_t slot)
{
    const uint32_t *heap = kind->slots.items;
    for (; hole && heap[(hole - 1) / 2] > slot; hole = (hole - 1) / 2)
        seat(all, kind, hole, heap[(hole - 1) / 2]);
    for (size_t child; (child = 2 * hole + 1) < kind->slots.count; hole = child) {
        child += child + 1 < kind->slots.count && heap[child + 1] < heap[child];
        if (heap[child] > slot)
            break;
        seat(all, kind, hole, heap[child]);
    }
    seat(all, kind, hole, slot);
}

static void leave(struct vacancies *all, uint32_t slot)
{
    struct vacancy_slot was = all->slots.items[slot];
    struct vacancy_kind *kind = was.kind;
    if (!kind)
        return;
    all->slots.items[slot].kind = NULL;
    uint32_t last = kind->slots.items[--kind->slots.count];
    if (last != slot)
        sift(all, kind, was.position, last);
    if (kind->slots.count)
        return;
    map_remove(&all->by_room, key_of(kind->room));
    ARRAY_FREE(&kind->slots);
    kind->serial = 0;
    list_remove(&kind->link);
    list_append(all->spare.next, &kind->link);
}

static struct vacancy_kind *add_kind(struct vacancies *all, const struct room_left *room)
{
    struct list *spare = list_pop(&all->spare);
    struct vacancy_kind *kind =
        spare ? CONTAINER_OF(spare, struct vacancy_kind, link) : MEMORY_NEW(struct vacancy_kind);
    kind->serial = ++all->births;
    kind->appraised_at = kind->judged_at = 0;
    kind->room = memory_resize(kind->room, 1, room_size(room->part_count));
    memcpy(kind->room, room, room_size(room->part_count));
    map_put(&all->by_room, key_of(kind->room), kind);
    list_append(&all->living, &kind->link);
    return kind;
}

static void move_to_draft(struct vacancies *all, uint32_t slot)
{
    struct vacancy_kind *kind = map_get(&all->by_room, key_of(all->draft));
    if (kind && kind == all->slots.items[slot].kind)
        return;
    leave(all, slot);
    if (!kind)
        kind = add_kind(all, all->draft);
    ARRAY_PUSH(&kind->slots, slot);
    sift(all, kind, kind->slots.count - 1, slot);
}

static int least_first(const void *a, const void *b)
{
    return *(const int16_t *)a - *(const int16_t *)b;
}

void vacancies_init(struct vacancies *all)
{
    *all = (struct vacancies){0};
    list_init(&all->living);
    list_init(&all->spare);
}

static void free_kinds(struct list *kinds)
{
    LIST_EACH (struct vacancy_kind, kind, kinds, link) {
        ARRAY_FREE(&kind->slots);
        free(kind->room);
        free(kind);
    }
}

void vacancies_free(struct vacancies *all)
{
    free_kinds(&all->living);
    free_kinds(&all->spare);
    map_free(&all->by_room);
    ARRAY_FREE(&all->slots);
    free(all->draft);
}

void vacancies_set(struct vacancies *all, uint32_t slot, const struct pack_vacancy *vacancy)
{
    while (all->slots.count <= slot)
        ARRAY_PUSH(&all->slots, (struct vacancy_slot){0});
    if (!vacancy) {
        leave(all, slot);
        return;
    }
    if (all->draft_size < room_size(vacancy->gpu_count)) {
        all->draft_size = room_size(vacancy->gpu_count);
        all->draft = memory_resize(all->draft, 1, all->draft_size);
    }
    struct room_left *room = all->draft;
    *room = (struct room_left){.cpu_milli = vacancy->cpu_milli > 0 ? vacancy->cpu_milli : 0,
                               .mem_bytes = vacancy->mem_bytes > 0 ? vacancy->mem_bytes : 0,
                               .barred = all->slots.items[slot].barred,
                               .has_gpus = vacancy->gpu_count > 0};
    for (size_t i = 0; i < vacancy->gpu_count; i++) {
        if (vacancy->gpu_milli[i] >= 1000)
            room->whole++;
        else if (vacancy->gpu_milli[i] > 0)
            room->parts[room->part_count++] = vacancy->gpu_milli[i];
    }
    if (room->part_count > 1)
        qsort(room->parts, room->part_count, sizeof(int16_t), least_first);
    move_to_draft(all, slot);
}

void vacancies_bar(struct vacancies *all, uint32_t slot, uint32_t bit, bool barred)
{
    const struct room_left *room = all->slots.items[slot].kind->room;
    if (((room->barred & bit) != 0) == barred)
        return;
    memcpy(all->draft, room, room_size(room->part_count));
    all->draft->barred = all->slots.items[slot].barred ^= bit;
    move_to_draft(all, slot);
}
