/* Finds room for all the members of a demand.
 *
 *     filter.c, room.c    which lots will do, and for how many members
 *     score.c, packer.c   how good each is
 *     gang.c              how many members go in which
 *     fit.c               which GPUs, threads and memory each gets there */
#pragma once

#include "place/gang.h"
#include "place/room.h"

/* Whether the lot's host is up and passes the filters, and the lot is large enough for a member. */
bool place_could_use(const struct search *search, const struct lot *lot);

/* What the search may use of a lot, whether or not it could use the lot at all. */
void place_room(const struct search *search, const struct lot *lot, struct room *room);

/* How many members the lot has room for. Precondition: the demand has no courses. */
int64_t place_count(const struct search *search, const struct lot *lot);

/* Whether there is room for the demand just when the lots' counts add up to its members. */
static inline bool place_is_additive(const struct fleet *fleet, const struct demand *demand)
{
    return !demand->is_intricate &&
           !(fleet->has_rack_caps && demand->members > 1 && demand_has_gpus(demand));
}

/* Adds to `found` lots that have room, until they have it for `most` members, and returns for how
 * many they do. It starts at *cursor, and moves that past lots that are of no use to this demand,
 * whoever asks and whatever their earmarks. */
int64_t place_find(const struct search *search, const lot_array *lots, size_t *cursor, int64_t most,
                   lot_array *found);

/* For a search that can make room, or wait for it. Each call is for one part of the demand. */
struct sourcing {
    /* Corrects the count and the wish of a lot that the part could use. */
    void (*appraise)(void *context, const struct search *part, struct candidate *candidate);
    /* Makes the room that those berths need. Returns the first for which it cannot, with its
     * `members` lowered to what it can; or NULL. May itself be NULL. */
    struct berth *(*secure)(void *context, const struct search *part, struct berth *berths,
                            size_t count);
    void *context;
};

/* Zeroed, it is empty. */
struct choice {
    struct arrangement arrangement;
    struct grant *grants; /* by rank, in no ledger */
    size_t count;
};

/* Makes the best choice among those lots, which may repeat; or among all that are open in a pool.
 * False, and empty, if there is none. */
bool place_choose(const struct search *search, const lot_array *lots, struct choice *choice);
bool place_choose_in(const struct search *search, struct pool *pool, struct choice *choice);

/* Makes the grants of a choice anew, in the same berths. False if they lack the room. */
bool place_refill(const struct search *search, struct choice *choice);

/* Counts its grants as taken in every search, until choice_withdraw(). Last in, first out. */
void choice_draft(struct choice *choice);
void choice_withdraw(const struct choice *choice);

struct assets choice_charge(const struct choice *choice);
void choice_free(struct choice *choice);

/* Lists and scores the lots that have room. Precondition: the demand has no courses. */
void place_list(const struct search *search, const lot_array *lots, candidate_array *candidates);

/* Tells the pool's packer of a request. */
void place_observe(struct fleet *fleet, struct pool *pool, const struct demand *demand);
