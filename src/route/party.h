/* The consumers as the queue knows them. A party is made when a request at or below its path first
 * waits, and outlives any one consumer tree, which only supplies its terms. */
#pragma once

#include "base/list.h"
#include "base/map.h"
#include "govern/consumer.h"

struct party {
    char *path;
    struct party *parent; /* NULL for the root */
    int64_t priority;
    int64_t share_milli;
    double usual_output; /* in tokens, for a request that has waited */
    bool has_had_reply;

    struct list waiters; /* its own, the oldest first; the waitlist keeps these two */
    size_t own_count;
    size_t count;        /* with those below it */
    struct list crowded; /* the children whose count is not 0 */
    struct list link;    /* in its parent's `crowded` */

    /* The working of a contest; see route/turns.h. */
    uint64_t contest;
    uint64_t oldest;
    struct party *first_rival; /* among its children */
    struct party *next_rival;
    void *entrant; /* its own, or NULL */
    uint64_t entrant_number;
};

/* Zeroed, it has no tree, and all are equal. */
struct parties {
    struct map by_path;
    const struct consumer_tree *tree;
    uint32_t plan;
};

void parties_free(struct parties *parties);

/* Borrows the tree until the next call. A party that is no longer in it has share 0. */
void parties_adopt(struct parties *parties, const struct consumer_tree *tree, uint32_t plan);

/* Makes it, and its ancestors, if it is new. Precondition: the path is well formed. */
struct party *parties_get(struct parties *parties, struct slice path);

/* Those of share 0 weigh the same among themselves. */
static inline double party_weight(const struct party *party)
{
    return party->share_milli ? (double)party->share_milli / 1000 : 1;
}

/* Negative if `a` goes before its sibling whatever they have had; 0 if their shares decide. */
int party_compare_rank(const struct party *a, const struct party *b);

void party_count_in(struct party *party);
void party_count_out(struct party *party);

/* Who is furthest over its part of the queue: at each level, the sibling with the most waiting for
 * its share. A tie goes against the newcomer. Precondition: the newcomer is counted in. */
struct party *party_most_crowded(struct party *newcomer);

void party_note_output(struct party *party, uint64_t tokens);
