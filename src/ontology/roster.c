/* Names are found through a table of row numbers with linear probing, at most half full. At four
 * bytes a slot it is an eighth of a `struct map`, which matters for the devices of a million hosts.
 *
 * A copy of a roster keeps its own new names in a new store, and holds the older stores. */
#include "ontology/roster.h"

#include <assert.h>
#include <xxhash.h>

#include "base/arena.h"
#include "base/array.h"
#include "ontology/shared.h"

struct name_store {
    struct shared shared;
    struct arena arena;
    struct name_store *older;
};

struct member {
    const char *name;
    uint32_t hash;
    uint32_t host;
};

struct device_list {
    ARRAY(uint32_t) rows;
};

struct roster {
    struct shared shared;
    struct name_store *names;
    ARRAY(struct member) members;
    ARRAY(struct device_list) devices; /* up to the last row that has any */
    uint32_t *slots;                   /* a row plus one, or 0 */
    size_t slot_count;
};

struct roster *roster_create(void)
{
    struct roster *roster = MEMORY_NEW(struct roster);
    roster->names = MEMORY_NEW(struct name_store);
    return roster;
}

struct roster *roster_share(struct roster *roster)
{
    shared_hold(&roster->shared);
    return roster;
}

void roster_drop(struct roster *roster)
{
    if (!shared_drop(&roster->shared))
        return;
    while (roster->names && shared_drop(&roster->names->shared)) {
        struct name_store *store = roster->names;
        roster->names = store->older;
        arena_free(&store->arena);
        free(store);
    }
    ARRAY_EACH (list, &roster->devices)
        ARRAY_FREE(&list->rows);
    ARRAY_FREE(&roster->devices);
    ARRAY_FREE(&roster->members);
    free(roster->slots);
    free(roster);
}

static void index_row(struct roster *roster, uint32_t row)
{
    size_t mask = roster->slot_count - 1;
    size_t at = roster->members.items[row].hash & mask;
    while (roster->slots[at])
        at = (at + 1) & mask;
    roster->slots[at] = row + 1;
}

static void reindex(struct roster *roster, size_t slot_count)
{
    free(roster->slots);
    roster->slots = memory_zeroed(slot_count, sizeof(*roster->slots));
    roster->slot_count = slot_count;
    for (uint32_t row = 0; row < roster->members.count; row++)
        index_row(roster, row);
}

static struct roster *writable(struct roster **holder)
{
    struct roster *old = *holder;
    if (shared_is_sole(&old->shared))
        return old;
    struct roster *copy = roster_create();
    shared_hold(&old->names->shared);
    copy->names->older = old->names;
    ARRAY_EACH (member, &old->members)
        ARRAY_PUSH(&copy->members, *member);
    ARRAY_EACH (list, &old->devices) {
        struct device_list same = {0};
        ARRAY_EACH (row, &list->rows)
            ARRAY_PUSH(&same.rows, *row);
        ARRAY_PUSH(&copy->devices, same);
    }
    reindex(copy, old->slot_count);
    roster_drop(old);
    return *holder = copy;
}

uint32_t roster_count(const struct roster *roster)
{
    return (uint32_t)roster->members.count;
}

uint32_t roster_find(const struct roster *roster, struct slice name)
{
    if (roster->members.count == 0)
        return ROSTER_NONE;
    uint32_t hash = (uint32_t)XXH3_64bits(name.data, name.size);
    size_t mask = roster->slot_count - 1;
    for (size_t at = hash & mask; roster->slots[at]; at = (at + 1) & mask) {
        const struct member *member = &roster->members.items[roster->slots[at] - 1];
        if (member->hash == hash && slice_is(name, member->name))
            return roster->slots[at] - 1;
    }
    return ROSTER_NONE;
}

uint32_t roster_host(const struct roster *roster, uint32_t row)
{
    assert(row < roster->members.count);
    return roster->members.items[row].host;
}

const char *roster_name(const struct roster *roster, uint32_t row)
{
    assert(row < roster->members.count);
    return roster->members.items[row].name;
}

const uint32_t *roster_devices(const struct roster *roster, uint32_t row, size_t *count)
{
    *count = row < roster->devices.count ? roster->devices.items[row].rows.count : 0;
    return *count ? roster->devices.items[row].rows.items : NULL;
}

uint32_t roster_add(struct roster **holder, struct slice name)
{
    struct roster *roster = writable(holder);
    uint32_t row = roster_count(roster);
    if (2 * ((size_t)row + 1) > roster->slot_count)
        reindex(roster, roster->slot_count ? 2 * roster->slot_count : 8);
    struct member member = {arena_copy(&roster->names->arena, name),
                            (uint32_t)XXH3_64bits(name.data, name.size), ROSTER_NONE};
    ARRAY_PUSH(&roster->members, member);
    index_row(roster, row);
    return row;
}

void roster_set_host(struct roster **holder, uint32_t row, uint32_t host)
{
    if (roster_host(*holder, row) != host)
        writable(holder)->members.items[row].host = host;
}

void roster_add_device(struct roster **holder, uint32_t row, uint32_t device)
{
    struct roster *roster = writable(holder);
    while (roster->devices.count <= row)
        ARRAY_PUSH(&roster->devices, (struct device_list){0});
    ARRAY_PUSH(&roster->devices.items[row].rows, device);
}

void roster_clear_devices(struct roster **holder, uint32_t row)
{
    if (row < (*holder)->devices.count)
        writable(holder)->devices.items[row].rows.count = 0;
}
