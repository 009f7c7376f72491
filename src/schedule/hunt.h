/* One search for victims. Private to schedule/evict.c, clear.c and rearrange.c. */
#pragma once

#include "schedule/evict.h"
#include "schedule/trail.h"

struct prey {
    const struct member *member;
    struct heap_item cost;
    uint32_t turn; /* of its GPU; see take_from_device() */
    bool is_obstacle;
    struct assets size; /* what taking it frees in its lot; set only to sort by */
};

struct hunt {
    struct ask *ask;
    struct claim claim;
    struct search search; /* the ask's, or that for one of its parts... */
    struct assets each;   /* ...and the least that a member of that is charged */
    bool only_moves;
    struct purge purge;
    struct choice choice;
    struct heap options; /* lots, by the cost of one more member there */
    ARRAY(struct prey) candidates;
    size_t ruled_out; /* so many of the pool's first lots have been tried, or are of no use */
    uint64_t serial;  /* marks the lots that have been tried */
    struct trail trail;
    const struct lot *lot; /* the one being cleared... */
    int64_t wanted;        /* ...and for how many */
    int64_t work;
};

/* Sets the victim's verdict, and says whether that allows it. */
bool hunt_may_take(const struct hunt *hunt, struct victim *victim, unsigned lacks,
                   unsigned relieves);

/* Takes victims for one more member on the lot, and gives their cost. */
bool hunt_clear_lot(struct hunt *hunt, struct lot *lot, struct heap_item *cost);

/* Takes victims, and fills `choice`, for members that constrain each other or for moves. */
bool hunt_rearrange(struct hunt *hunt);

/* Whether that choice still has its room. */
bool hunt_keeps_choice(struct hunt *hunt);

/* Replaces the choice with another that needs no more victims, if it finds one. */
bool hunt_choose_again(struct hunt *hunt);
