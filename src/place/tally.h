/* Remembers how many members were fitted in a room, so that hosts that are alike are fitted once.
 */
#pragma once

#include "place/room.h"

/* The entry for rooms like this one, when at most so many members are counted; its `members` is -1
 * until the caller sets it. NULL if the count may depend on more than the room and its host. */
struct room_tally *room_tally_for(const struct room *room, int64_t most);
