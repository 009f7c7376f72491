/* Why there is no room for a demand. */
#pragma once

#include "place/place.h"

/* Appends "needs 2 members, each with 4 cpus, 1 gpu". */
void place_describe_need(const struct demand *demand, struct buffer *out);

struct cause_count {
    struct fault fault;
    size_t hosts;
};

/* The lots of some groups, counted by what keeps out one more member. */
struct census {
    ARRAY(struct cause_count) causes; /* the furthest misses first */
    size_t usable;                    /* lots with room for a member */
    int64_t room;                     /* for members, in the group that has most */
    const struct lot *nearest;        /* or NULL, if there are no lots */
    struct fault fault;               /* the nearest's... */
    int64_t members;                  /* ...and how many it has room for */
};

/* Fills a zeroed census. Precondition: the demand has no courses. */
void census_take(struct census *census, const struct search *search, const uint32_t *groups,
                 size_t group_count);

/* The part of the demand that a census best explains: the first that lacks room, or else the
 * first. */
const struct demand *census_part(const struct search *search, const uint32_t *groups,
                                 size_t group_count);

/* Appends, each after a semicolon, the hosts that fall short counted by cause, and the nearest
 * miss. It looks at the lots of these groups. */
void place_explain(const struct search *search, const uint32_t *groups, size_t group_count,
                   struct buffer *out);

/* These are in place/fault.c. The first follows "the host is", and the second the host's name. */
void fault_name(const struct search *search, struct fault fault, struct buffer *out);
void fault_describe(const struct search *search, const struct lot *lot, struct fault fault,
                    struct buffer *out);
