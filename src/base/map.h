/* A hash map from bytes to non-NULL pointers. A zeroed map is empty.
 *
 * Keys are borrowed: they usually point into the value, and must last as long as the entry. */
#pragma once

#include <stdint.h>

#include "base/slice.h"

struct map_entry {
    struct slice key;
    uint64_t hash;
    void *value;
};

struct map {
    struct map_entry *entries;
    size_t count;
    size_t capacity;
};

/* Declares `entry`, each entry in no particular order. The map must not change meanwhile. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define MAP_EACH(entry, map)                                                                       \
    for (struct map_entry *entry = map_next(map, NULL); entry; entry = map_next(map, entry))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Frees neither keys nor values. */
void map_free(struct map *map);

void *map_get(const struct map *map, struct slice key);

/* Both return the value that the key had, or NULL. */
void *map_put(struct map *map, struct slice key, void *value);
void *map_remove(struct map *map, struct slice key);

struct map_entry *map_next(const struct map *map, const struct map_entry *after);
