/* A set of victims, while it is being chosen. Private to the scheduler.
 *
 * Taking a victim removes it from the planned tense, so every question about what would then fit,
 * or be allowed, is asked of the real ledgers. Nothing else happens until the purge is carried out,
 * and until then it can all be undone. */
#pragma once

#include "schedule/steps.h"

/* A whole allocation, or one member of an elastic one. */
struct victim {
    struct allocation *allocation;
    struct member *only; /* or NULL */
    struct assets freed;
    struct verdict verdict;
    unsigned lacks;     /* as it was judged */
    bool is_groundwork; /* it goes only so that the requester's side stays within its entitlement */
    bool is_spared;
    size_t first; /* its members among the purge's */
    size_t count;
};

struct purge {
    struct scheduler *scheduler;
    const struct search *search; /* of the beneficiary, or NULL */
    ARRAY(struct victim) victims;
    member_array members;
    lot_array lots; /* those that have been counted */
    int64_t room;   /* for how many of the beneficiary's members */
    uint64_t serial;
};

void purge_init(struct purge *purge, struct scheduler *scheduler, const struct search *search);
void purge_free(struct purge *purge);

/* What it takes to be rid of that member. Precondition: it is planned, and not stuck. */
static inline struct victim victim_for(const struct member *member)
{
    struct allocation *allocation = member->allocation;
    return allocation_can_shed(allocation, member)
               ? (struct victim){allocation, (struct member *)member, member->grant.amount}
               : (struct victim){allocation, NULL, allocation->stake.size};
}

/* The least that can be taken of an allocation. Precondition: some of it is planned. */
struct victim victim_within(const struct allocation *allocation);

/* The work that would be lost: its share of the group, times the time since it last saved. */
double victim_loss(const struct victim *victim, int64_t now_ms);

/* Brings the lot's part of `room` up to date. */
void purge_count(struct purge *purge, struct lot *lot);

void purge_take(struct purge *purge, struct victim victim);

/* Undoes all but the first `count`. */
void purge_truncate(struct purge *purge, size_t count);

/* Spares each victim from `first` on, the last first, if `suffices` still holds without it. */
void purge_trim(struct purge *purge, size_t first, bool (*suffices)(void *context), void *context);

/* Whether any victim has started, rather than merely holding room. */
bool purge_evicts(const struct purge *purge);

/* Stops the victims, for a beneficiary that is about to hold `claim`. Both may be NULL. */
void purge_carry_out(struct purge *purge, const struct allocation *beneficiary,
                     struct choice *claim);
