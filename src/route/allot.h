/* How gateways divide an instance's cap. Each has an *allowance* of places, which it fills and
 * refills without asking. The broker moves places between them in rounds.
 *
 * Invariant: a place is granted only once its last holder has said that it has given it up, and
 * has nothing running in it. So allowances that fit the cap go on fitting it, however late any
 * message is. */
#pragma once

#include "route/turns.h"

/* One gateway's part in one instance. */
struct allot_claim {
    uint32_t active;    /* as it last said */
    uint32_t waiting;   /* requests that could go there */
    uint32_t allowance; /* the most that it may be going by */
    double weight;      /* see allot_weigh() */
    double credit;      /* what it is owed, in places times seconds; kept between rounds */
    uint32_t grant;     /* its next allowance */
    /* The rest is private. */
    double ideal;
    uint32_t target;
};

/* Requests of one consumer that wait at one gateway. */
struct allot_want {
    size_t claim;
    struct party *party;
    uint32_t count;
};

/* Adds to each claim's weight the part of the instance that its waiting consumers would get from a
 * single queue. A consumer's part goes to the gateways by how many of its requests wait at each. */
void allot_weigh(struct allot_claim *claims, const struct allot_want *wants, size_t want_count,
                 struct contest *contest);

/* Sets the grants. If all demand fits, each gets its own and an even part of the rest. Otherwise
 * the cap goes by weighted max-min, and a place that cannot be divided is held in turn. */
void allot_divide(struct allot_claim *claims, size_t count, uint32_t cap, double elapsed_s);

/* The allowance of a gateway that has lost the broker: its even part, or if that is more, what it
 * had open when the engine was scraped plus its part of the room that the engine then had.
 * `scraped` is the engine's running and waiting requests, or NaN. */
uint32_t allot_unaided(uint32_t cap, uint32_t gateways, uint32_t active_at_scrape, double scraped);
