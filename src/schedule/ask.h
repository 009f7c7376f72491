/* The head of a line, as it asks one board for room. Private to the scheduler. */
#pragma once

#include "schedule/steps.h"

/* It points into itself, so it must stay where it was made. */
struct ask {
    struct scheduler *scheduler;
    struct board *board;
    struct line *line;
    struct prospect *prospect;
    struct allocation *allocation;
    struct stake stake; /* its size is its need */
    enum tier tier;
    int64_t ends_at_ms;                 /* if it started now */
    struct search search;               /* which heeds others' reservations */
    const struct reservation *bound_by; /* the last that kept it from some room, or NULL */
};

void ask_make_for(struct ask *ask, struct scheduler *scheduler, struct line *line,
                  struct prospect *prospect, struct allocation *allocation);

/* Precondition: the line has a head. */
static inline void ask_make(struct ask *ask, struct scheduler *scheduler, struct line *line,
                            struct prospect *prospect)
{
    ask_make_for(ask, scheduler, line, prospect, line_head(line));
}

/* What its consumer's terms have against it, were it charged so much. */
struct obstacle ask_obstacle(const struct ask *ask, const struct assets *charge);

/* Adds lots with room within the horizon to `found`, and returns for how many members that is. It
 * stops at enough. */
int64_t ask_find(struct ask *ask, enum horizon horizon, lot_array *found);

/* Whether it is worth looking: false if it is known that there is no room now. */
bool ask_may_find(struct scheduler *scheduler, const struct shape *shape,
                  struct prospect *prospect);

/* Whether its consumer may have the consumables that it reserves, by some course; it closes the
 * others. If not, appends why to `why`, unless that is NULL. */
bool ask_has_quota(struct ask *ask, struct buffer *why);

/* Whether its terms allow the charge of that choice. */
bool ask_affords(const struct ask *ask, const struct choice *choice);

/* Makes the choice holds of the allocation. The ask is then spent. */
void ask_accept(struct ask *ask, struct choice *choice);

/* Chooses room that is idle now and that it affords, as far as reservations leave it any. */
bool ask_choose_idle(struct ask *ask, struct choice *choice);

/* Holds such room, if there is any. */
bool ask_take_idle(struct ask *ask);
