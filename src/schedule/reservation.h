/* Keeps a blocked request from being starved by smaller, later ones. Private to the scheduler.
 *
 * Work that the request could evict again needs no restraint: it starts wherever there is room. A
 * reservation binds the rest. It names the lots where the request expects to start first, and the
 * cap, if any, that it waits under. Other work may take what the request counts on there only if
 * its time limit ends by then.
 *
 * Every reservation binds the later requests of its own consumer. It is public, and binds other
 * consumers too, while it is its consumer's first and is within the entitlement. Public ones bind
 * each other by tier and then by arrival, so no two requests ever wait for each other. */
#pragma once

#include "schedule/line.h"

struct ask;

struct earmark {
    struct list link; /* in its lot */
    struct reservation *reservation;
    struct lot *lot;
    const struct demand *part;
    int64_t members;
};

struct reservation {
    struct board *board;
    struct stake stake;
    const struct demand *demand;
    struct traits traits;
    enum tier tier;
    bool is_public;
    int64_t starts_by_ms;           /* INT64_MAX if that depends on work with no time limit */
    ARRAY(struct earmark) earmarks; /* none, and no obstacle, if no hosts would do at present */
    struct obstacle obstacle;
    struct list link; /* among its board's quota reservations, if it is public and has that */
    uint64_t made_in; /* a cycle */
};

/* For an entitled ask that cannot start: makes its reservation public, if it is first. */
void reservation_publish(struct ask *ask);

/* Drops or demotes the line's reservation, if its consumer's entitlement no longer covers it. */
void reservation_review(struct line *line);

void reservation_drop(struct line *line);

/* Call it before looking for room. It makes the reservations of the ask's own consumer that would
 * bind it, and returns whether those that wait under caps let it in. */
bool reservation_lets_in(struct ask *ask);

/* The same answer, from only those reservations that have been made. */
bool reservation_admits(struct ask *ask);

/* For a search whose context is an ask. */
void reservation_narrow(const struct search *search, const struct lot *lot, struct room *room);

/* Chooses the lots and the time of a reservation whose other members are set; see
 * schedule/forecast.c. Returns the work that took. */
int64_t reservation_forecast(struct reservation *reservation, const struct ask *ask,
                             const lot_array *former);

/* Whether the waiting request could evict this work for having overtaken it. */
bool reservation_is_yielded_to(const struct reservation *reservation, const struct member *member);
