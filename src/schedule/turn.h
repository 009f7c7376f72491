/* How often a request may evict. Private to the scheduler.
 *
 * Each rule is sound alone, but three or four can chase each other in a circle. So a request evicts
 * once between two outside changes, which brings a quiet cluster to rest. In a busy one such
 * changes never stop. There a circle shows as a request that evicts and then loses what it gained,
 * again and again: it bounces. After a few bounces it must pause, twice as long each time. One that
 * evicts as an owner is allowed more of them first. */
#pragma once

#include "schedule/ask.h"
#include "schedule/purge.h"

enum {
    TURN_FREE_BOUNCES = 3
};

/* Whether it may stop running work now. */
bool turn_may_evict(const struct ask *ask, bool as_owner);

/* Spends its turn to evict those victims, or to take room that is only held for them, which it may
 * do once in a cycle. If they evicted for that room, it bounces and pauses as if it had. False if
 * it has no turn. */
bool turn_take(const struct ask *ask, const struct purge *purge);

/* Says that an allocation has lost its room, or some of it. */
void turn_note_loss(struct allocation *allocation, int64_t now_ms);

/* Gives the turn back to one whose victims would not stop, unless that keeps happening. */
void turn_restore(struct allocation *allocation);
