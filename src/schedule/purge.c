#include "schedule/purge.h"

#include <assert.h>

#include "schedule/swap.h"
#include "schedule/transition.h"

void purge_init(struct purge *purge, struct scheduler *scheduler, const struct search *search)
{
    *purge = (struct purge){scheduler, search, .serial = ++scheduler->fleet.searches};
}

void purge_free(struct purge *purge)
{
    ARRAY_FREE(&purge->victims);
    ARRAY_FREE(&purge->members);
    ARRAY_FREE(&purge->lots);
}

/* An elastic job carries its work on, so a member costs it next to nothing, and a hold less. */
double victim_loss(const struct victim *victim, int64_t now_ms)
{
    const struct allocation *allocation = victim->allocation;
    int64_t since_ms = allocation->stake.since_ms;
    double share = assets_dominant_share(&victim->freed, &allocation->board->accounts.nominal);
    if (victim->only ? victim->only->rank == MEMBER_NO_RANK : since_ms == INT64_MAX)
        return share * 1e-6;
    int64_t unsaved_ms = now_ms > since_ms ? now_ms - since_ms : 0;
    unsaved_ms = allocation->checkpoint_ms ? unsaved_ms % allocation->checkpoint_ms : unsaved_ms;
    unsaved_ms = allocation->may_swap && swap_is_possible(allocation) ? 0 : unsaved_ms;
    return share * (victim->only ? 1e-3 : 1 + (double)unsaved_ms);
}

static const struct member *last_planned(const member_array *members)
{
    for (size_t i = members->count; i-- > 0;) {
        if (members->items[i]->grant.is_in[TENSE_PLANNED] && !members->items[i]->is_stuck)
            return members->items[i];
    }
    return NULL;
}

struct victim victim_within(const struct allocation *allocation)
{
    if (allocation->planned_count <= allocation->least)
        return (struct victim){(struct allocation *)allocation, NULL, allocation->stake.size};
    const struct member *member = last_planned(&allocation->holds);
    member = member ? member : last_planned(&allocation->members);
    assert(member);
    return victim_for(member);
}

void purge_count(struct purge *purge, struct lot *lot)
{
    if (lot->counted_in != purge->serial) {
        lot->counted_in = purge->serial;
        lot->count = 0;
        ARRAY_PUSH(&purge->lots, lot);
    }
    int64_t count = place_count(purge->search, lot);
    purge->room += count - lot->count;
    lot->count = count;
}

static void set_taken(struct purge *purge, struct victim *victim, bool is_taken)
{
    struct member **members = &purge->members.items[victim->first];
    victim->is_spared = !is_taken;
    for (size_t i = 0; i < victim->count; i++) {
        member_enter(members[i], TENSE_PLANNED, !is_taken);
        if (purge->search &&
            (i + 1 == victim->count || members[i + 1]->grant.lot != members[i]->grant.lot))
            purge_count(purge, members[i]->grant.lot);
    }
}

static void add_planned(struct purge *purge, const member_array *members)
{
    ARRAY_EACH (member, members) {
        if ((*member)->grant.is_in[TENSE_PLANNED] && !(*member)->is_stuck)
            ARRAY_PUSH(&purge->members, *member);
    }
}

void purge_take(struct purge *purge, struct victim victim)
{
    victim.first = purge->members.count;
    if (victim.only) {
        ARRAY_PUSH(&purge->members, victim.only);
    } else {
        add_planned(purge, &victim.allocation->members);
        add_planned(purge, &victim.allocation->holds);
    }
    victim.count = purge->members.count - victim.first;
    set_taken(purge, &victim, true);
    ARRAY_PUSH(&purge->victims, victim);
}

void purge_truncate(struct purge *purge, size_t count)
{
    while (purge->victims.count > count) {
        struct victim *victim = &purge->victims.items[--purge->victims.count];
        if (!victim->is_spared)
            set_taken(purge, victim, false);
        purge->members.count = victim->first;
    }
}

/* A member that was shed from an allocation that has since been taken whole. */
static bool is_subsumed(const struct victim *victim)
{
    return victim->only && !victim->allocation->planned_count;
}

void purge_trim(struct purge *purge, size_t first, bool (*suffices)(void *context), void *context)
{
    for (size_t i = purge->victims.count; i-- > first;) {
        struct victim *victim = &purge->victims.items[i];
        if (victim->is_spared || is_subsumed(victim))
            continue;
        set_taken(purge, victim, false);
        if (!suffices(context))
            set_taken(purge, victim, true);
    }
}

bool purge_evicts(const struct purge *purge)
{
    ARRAY_EACH (victim, &purge->victims) {
        if (!victim->is_spared && purge->members.items[victim->first]->rank != MEMBER_NO_RANK)
            return true;
    }
    return false;
}

void purge_carry_out(struct purge *purge, const struct allocation *beneficiary,
                     struct choice *claim)
{
    struct scheduler *scheduler = purge->scheduler;
    if (scheduler->auditor.purge)
        scheduler->auditor.purge(scheduler->auditor.context, purge, beneficiary);
    ARRAY_EACH (victim, &purge->victims)
        victim->is_spared |= is_subsumed(victim);
    ARRAY_EACH (victim, &purge->victims) {
        if (victim->is_spared)
            continue;
        /* It kept others out of more lots than its own, which searches have since passed over. */
        scheduler->round += traits_restrict(&victim->allocation->traits);
        transition_evict(scheduler, job_of(victim->allocation), victim->only,
                         beneficiary ? job_of(beneficiary) : NULL, claim, victim->verdict.ruling);
    }
    purge->victims.count = 0;
}
