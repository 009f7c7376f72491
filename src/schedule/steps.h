/* The parts of events and cycles that the scheduler's files share. Private to this folder, and to
 * cloud/showroom.c, which has a scheduler of its own. */
#pragma once

#include "schedule/scheduler.h"

/* Begins every event and cycle. */
void scheduler_advance(struct scheduler *scheduler, int64_t now_ms);

/* Takes in the hosts that have changed. */
void scheduler_read_hosts(struct scheduler *scheduler);

/* For a tick: also those that have been silent too long, and those whose review is due. */
void scheduler_watch_hosts(struct scheduler *scheduler);

/* Has a host read again at that time, or sooner. */
static inline void scheduler_review_host_at(struct scheduler *scheduler, struct machine *machine,
                                            int64_t at_ms)
{
    if (at_ms < machine->review_at_ms)
        machine->review_at_ms = at_ms;
    if (at_ms < scheduler->next_review_ms)
        scheduler->next_review_ms = at_ms;
}

void scheduler_save_host(struct scheduler *scheduler, struct machine *machine);

typedef ARRAY(struct member_id) member_id_array;

/* The members that have started there. The caller frees it, and may meanwhile end any of them. */
member_id_array scheduler_members_on(const struct machine *machine);

/* Brings each group's capacity and terms up to date. */
void scheduler_survey(struct scheduler *scheduler);

/* Refuses a waiting job that could never run; and those whose wait limits end by that time. */
void scheduler_vet(struct scheduler *scheduler, struct job *job);
void scheduler_give_up_late(struct scheduler *scheduler, int64_t by_ms);
void scheduler_stop_idle(struct scheduler *scheduler);

/* Gives a checked job its consumer's defaults. False if it is above a ceiling. */
bool scheduler_allow(const struct scheduler *scheduler, struct job *job, struct error *refusal);

/* Sets what the rules need to know of a job, from its request. */
void scheduler_profile(struct scheduler *scheduler, struct job *job);

/* Appends why a job could never run, if it could not. */
bool scheduler_is_hopeless(struct scheduler *scheduler, const struct job *job,
                           struct buffer *reason);

/* Enters a job that has not ended in the ledgers, lines and lists; or takes it out of them. */
bool scheduler_attach(struct scheduler *scheduler, struct job *job);
void scheduler_detach(struct job *job);

/* Puts the boards' work in the order in which it started, which is how victims are lined up. */
void scheduler_sort_boards(struct scheduler *scheduler);

struct shape *scheduler_shape(struct scheduler *scheduler, const struct job *job, bool is_growth);
struct line_key scheduler_line_key(struct scheduler *scheduler, const struct job *job,
                                   bool is_growth);

/* Gives up the holds that may have counted on its going, so that they are made anew. */
void holds_cease_to_count_on(struct scheduler *scheduler, const struct member *member);

/* The steps of a cycle that concern holds, in order. */
void holds_review(struct scheduler *scheduler);
void holds_move_to_idle(struct scheduler *scheduler);
void holds_start(struct scheduler *scheduler);

static inline void scheduler_wake(struct scheduler *scheduler, int64_t at_ms)
{
    if (at_ms < scheduler->wakes_at_ms)
        scheduler->wakes_at_ms = at_ms;
}

/* A search's part of the cycle's leisure. The first ones get much, and a flood of them none. */
static inline int64_t scheduler_take_leisure(struct scheduler *scheduler)
{
    int64_t part = scheduler->leisure / 4;
    scheduler->leisure -= part;
    return part;
}
