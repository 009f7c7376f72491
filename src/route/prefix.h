/* Which instances probably hold the beginning of a prompt in their caches.
 *
 * It remembers what was sent to each, and forgets as an engine does: least recently used first, and
 * a prompt's end before its beginning. Its memory is fixed; when that is short, old blocks are
 * forgotten early.
 *
 * It is sharded by row. Matching takes no lock, and may run on any thread. The calls that take a
 * row must not overlap for that row. */
#pragma once

#include "route/prompt.h"

struct prefix_index *prefix_create(uint32_t row_count, size_t memory_bytes);
void prefix_destroy(struct prefix_index *index);

enum {
    PREFIX_GROUP_ROWS = 12
};

/* For each row of one group, the rows from group * PREFIX_GROUP_ROWS on, finds how many of the
 * prompt's blocks it holds.
 *
 * Most rows hold the same few: a system prompt, or none. `usual` is a guess at that number, which
 * only saves time. The result is a better one for the next group, or the next prompt. */
uint16_t prefix_match(const struct prefix_index *index, const struct route_prompt *prompt,
                      uint32_t group, uint16_t usual, uint16_t blocks[PREFIX_GROUP_ROWS]);

/* A row holds nothing until it has a capacity. */
void prefix_set_capacity(struct prefix_index *index, uint32_t row, uint64_t bytes);

/* Records that the row now holds the whole prompt. Returns how deep in its cache the part that it
 * already held had sunk: the bytes used since. */
uint64_t prefix_insert(struct prefix_index *index, uint32_t row, const struct route_prompt *prompt);

/* Takes back the prompt's blocks from `first` on. */
void prefix_erase(struct prefix_index *index, uint32_t row, const struct route_prompt *prompt,
                  size_t first);

void prefix_clear(struct prefix_index *index, uint32_t row);
