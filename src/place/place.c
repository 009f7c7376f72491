#include "place/place.h"

#include <assert.h>

static bool is_selected(const struct search *search, const struct lot *lot)
{
    const struct resreq *resreq = search->demand->resreq;
    struct resreq_subject host = {search->fleet->ontology, lot->machine->entity};
    if (search->horizon == HORIZON_EVER)
        return !resreq || resreq_could_select(resreq, &host);
    return lot->machine->up && (!resreq || resreq_selects(resreq, &host));
}

static bool could_hold(const struct lot *lot, const struct demand *demand,
                       const struct assets *used)
{
    return lot->capacity.of[ASSET_GPU] - used->of[ASSET_GPU] >= demand->gpu_milli &&
           lot->capacity.of[ASSET_CPU] - used->of[ASSET_CPU] >= demand->cpu_milli &&
           lot->capacity.of[ASSET_MEM] - used->of[ASSET_MEM] >= demand->mem_bytes;
}

bool place_could_use(const struct search *search, const struct lot *lot)
{
    return could_hold(lot, search->demand, &(struct assets){0}) && is_selected(search, lot);
}

void place_room(const struct search *search, const struct lot *lot, struct room *room)
{
    room_of(room, lot, search->horizon);
    if (search->narrow && !list_is_empty(&lot->earmarks))
        search->narrow(search->context, lot, room);
}

/* Most lots of a busy fleet fail on their totals. */
static bool is_plainly_full(const struct search *search, const struct lot *lot)
{
    const struct demand *demand = search->demand;
    const struct assets *used = &lot->used[TENSE_PLANNED];
    return search->horizon != HORIZON_EVER &&
           ((demand->gpu_milli &&
             lot->capacity.of[ASSET_GPU] - used->of[ASSET_GPU] < demand->gpu_milli) ||
            lot->capacity.of[ASSET_CPU] - used->of[ASSET_CPU] < demand->cpu_milli);
}

int64_t place_count(const struct search *search, const struct lot *lot)
{
    if (is_plainly_full(search, lot))
        return 0;
    struct room room;
    place_room(search, lot, &room);
    int64_t members = room_members(&room, search->demand);
    return members && is_selected(search, lot) ? members : 0;
}

static bool is_ordered(const struct search *search)
{
    return search->demand->resreq && resreq_has_order(search->demand->resreq) &&
           search->horizon != HORIZON_EVER;
}

int64_t place_find(const struct search *search, const lot_array *lots, size_t *cursor, int64_t most,
                   lot_array *found)
{
    struct search plain = {search->fleet, search->demand, search->horizon};
    uint64_t serial = ++search->fleet->searches;
    bool wants_all = is_ordered(search);
    int64_t members = 0;
    for (size_t i = *cursor; i < lots->count && (members < most || wants_all); i++) {
        struct lot *lot = lots->items[i];
        int64_t count = place_count(&plain, lot);
        *cursor += !count && i == *cursor;
        if (!count || lot->found_in == serial)
            continue;
        lot->found_in = serial;
        count = list_is_empty(&lot->earmarks) ? count : place_count(search, lot);
        members += count;
        if (count)
            ARRAY_PUSH(found, lot);
    }
    return members;
}

static int compare_lots(const void *first, const void *second, void *context)
{
    const struct search *search = context;
    const struct machine *a = (*(struct lot *const *)first)->machine;
    const struct machine *b = (*(struct lot *const *)second)->machine;
    const struct ontology *ontology = search->fleet->ontology;
    int order =
        resreq_compare(search->demand->resreq, &(struct resreq_subject){ontology, a->entity},
                       &(struct resreq_subject){ontology, b->entity});
    return order ? order : strcmp(a->name, b->name);
}

void place_choose(const struct search *search, lot_array *lots, struct grant *grants)
{
    const struct demand *demand = search->demand;
    if (is_ordered(search))
        qsort_r((void *)lots->items, lots->count, sizeof(*lots->items), compare_lots,
                (void *)search);
    int64_t placed = 0;
    for (size_t i = 0; placed < demand->members; i++) {
        assert(i < lots->count);
        struct room room;
        place_room(search, lots->items[i], &room);
        int64_t count = place_count(search, lots->items[i]);
        for (; count > 0 && placed < demand->members; count--)
            grants[placed++] = room_grant(&room, lots->items[i], demand);
    }
}
