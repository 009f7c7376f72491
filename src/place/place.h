/* Finds room for all the members of a demand, or says why there is none. The choice is first fit,
 * in the resReq's order or else in the order in which the hosts became known. */
#pragma once

#include "place/room.h"

struct search {
    struct fleet *fleet;
    const struct demand *demand;
    enum horizon horizon;
    /* Takes from the room of a lot that has earmarks what this search may not use; or NULL. */
    void (*narrow)(void *context, const struct lot *lot, struct room *room);
    void *context;
};

/* Whether the lot's host is up and selected, and the lot large enough for one member. */
bool place_could_use(const struct search *search, const struct lot *lot);

/* What the search may use of a lot, whether or not it could use the lot at all. */
void place_room(const struct search *search, const struct lot *lot, struct room *room);

/* How many members the lot has room for. */
int64_t place_count(const struct search *search, const struct lot *lot);

/* Adds to `found` lots that have room, until they have it for `most` members, and returns for how
 * many they do. It starts at *cursor, and moves that past lots that are of no use to this demand,
 * whatever their earmarks. */
int64_t place_find(const struct search *search, const lot_array *lots, size_t *cursor, int64_t most,
                   lot_array *found);

/* Fills a grant for each member, in no ledger. Precondition: the lots have room for all. */
void place_choose(const struct search *search, lot_array *lots, struct grant *grants);

/* Appends "needs 2 members, each with 4 cpus, 1 gpu". */
void place_describe_need(const struct demand *demand, struct buffer *out);

/* Appends, each after a semicolon, the hosts that fall short counted by cause, and the nearest
 * miss. It looks at the lots of these groups. */
void place_explain(const struct search *search, const uint32_t *groups, size_t group_count,
                   struct buffer *out);
