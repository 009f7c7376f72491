/* Open addressing with linear probing, at most half full. Removal shifts later entries back. */
#include "base/map.h"

#include <assert.h>
#include <xxhash.h>

#include "base/memory.h"

void map_free(struct map *map)
{
    free(map->entries);
    *map = (struct map){0};
}

static struct map_entry *slot(const struct map *map, struct slice key, uint64_t hash)
{
    for (size_t i = hash;; i++) {
        struct map_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->value || (entry->hash == hash && slice_equal(entry->key, key)))
            return entry;
    }
}

static void grow(struct map *map)
{
    struct map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 8;
    map->entries = memory_zeroed(map->capacity, sizeof(*map->entries));
    MAP_EACH (entry, &old)
        *slot(map, entry->key, entry->hash) = *entry;
    free(old.entries);
}

void *map_get(const struct map *map, struct slice key)
{
    return map->count ? slot(map, key, XXH3_64bits(key.data, key.size))->value : NULL;
}

void *map_put(struct map *map, struct slice key, void *value)
{
    assert(value);
    if (2 * (map->count + 1) > map->capacity)
        grow(map);
    uint64_t hash = XXH3_64bits(key.data, key.size);
    struct map_entry *entry = slot(map, key, hash);
    void *old = entry->value;
    map->count += !old;
    *entry = (struct map_entry){key, hash, value};
    return old;
}

void *map_remove(struct map *map, struct slice key)
{
    struct map_entry *entry = map->count ? slot(map, key, XXH3_64bits(key.data, key.size)) : NULL;
    if (!entry || !entry->value)
        return NULL;
    void *old = entry->value;
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(entry - map->entries);
    for (size_t i = (hole + 1) & mask; map->entries[i].value; i = (i + 1) & mask) {
        if (((i - map->entries[i].hash) & mask) >= ((i - hole) & mask)) {
            map->entries[hole] = map->entries[i];
            hole = i;
        }
    }
    map->entries[hole].value = NULL;
    map->count--;
    return old;
}

struct map_entry *map_next(const struct map *map, const struct map_entry *after)
{
    for (size_t i = after ? (size_t)(after - map->entries) + 1 : 0; i < map->capacity; i++) {
        if (map->entries[i].value)
            return &map->entries[i];
    }
    return NULL;
}
