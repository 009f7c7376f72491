/* What another policy would do, without doing it.
 *
 * Two copies of the scheduler are played until nothing more happens, one as it is and one with the
 * change. Work that is told to stop does so at once, nothing else ends, and no time passes. What
 * happens in both copies would happen anyway. */
#pragma once

#include "schedule/scheduler.h"

/* `stated` has the administrator's values of hosts. The scheduler must not change, nor the
 * governance go, until the preview is destroyed. */
struct preview *preview_create(const struct scheduler *live, const struct governance *governance,
                               const struct ontology *stated, int64_t now_ms);
void preview_destroy(struct preview *preview);

/* How many running jobs the change itself would evict or shrink. */
size_t preview_victim_count(const struct preview *preview);

/* Adds what would differ to a map. A NULL preview is of no change.
 *
 *     groups     [{group, before, after}]               their capacity
 *     consumers  [{consumer, group, before, after}]     as standing_put_terms() writes
 *     jobs       [{id, name, consumer, group, action, members, reason, anyway}] */
void preview_describe(const struct preview *preview, struct msgpack_open map);
