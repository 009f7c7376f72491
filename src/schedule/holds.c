/* What becomes of room that is held: it is started in, exchanged for idle room, or given up. */
#include "place/company.h"
#include "place/filter.h"
#include "schedule/ask.h"
#include "schedule/transition.h"
#include "schedule/turn.h"

enum {
    /* Beyond its grace, how long a member may take to be killed and reported. */
    LEAVING_SLACK_MS = 10000,
    LONGEST_HOLD_MS = 5 * 60 * 1000, /* beyond its own victims */
};

#define HOLDER_EACH(holder, scheduler)                                                             \
    LIST_EACH (struct allocation, holder, &(scheduler)->holding, hold_link)

/* Groups share hosts, racks and their power, so its room may have been counted on in another. */
static bool may_count_on(const struct allocation *holder, const struct member *member)
{
    bool may = holder->board == member->allocation->board;
    ARRAY_EACH (hold, &holder->holds)
        may = may || grant_may_await(&(*hold)->grant, &member->grant);
    return may;
}

void holds_cease_to_count_on(struct scheduler *scheduler, const struct member *member)
{
    HOLDER_EACH (holder, scheduler) {
        if (!holder->holds.count || !may_count_on(holder, member))
            continue;
        turn_note_loss(holder, scheduler->now_ms);
        turn_restore(holder);
        transition_unhold(scheduler, job_of(holder), NULL);
    }
}

/* It will not be gone in time. */
static void mark_stuck(struct scheduler *scheduler, struct member *member)
{
    list_remove(&member->link);
    member->is_stuck = true;
    member_enter(member, TENSE_PLANNED, true);
    holds_cease_to_count_on(scheduler, member);
}

static bool is_overdue(const struct member *member, int64_t now_ms)
{
    int64_t takes_ms =
        member->rank == MEMBER_NO_RANK ? SWAP_PATIENCE_MS : member->allocation->grace_ms;
    return !member->grant.machine->up ||
           member->leaving_since_ms + takes_ms + LEAVING_SLACK_MS <= now_ms;
}

/* A host may have lost a certification, say, or the job's partner, since it was chosen. The spec's
 * tests are the same in every part, and come first. */
static bool still_passes(const struct search *search, const struct grant *grant)
{
    const struct machine *machine = grant->machine;
    struct search part = *search;
    part.traits = grant->traits;
    if (part.demand->courses.count)
        part.demand = part.demand->courses.items->parts.items;
    const struct needs *needs = part.demand->needs;
    for (size_t i = 0; needs && i < needs->spec_test_count; i++) {
        if (!filter_passes(search, machine, &needs->tests.items[i]))
            return false;
    }
    return !company_lacks_partner(&part, machine);
}

static bool is_sound(struct scheduler *scheduler, const struct allocation *holder)
{
    const struct job *job = job_of(holder);
    struct search search = {&scheduler->fleet, NULL, HORIZON_EVER};
    if (job->request.spec)
        search.demand = &scheduler_shape(scheduler, job, false)->demand;
    const char *user = fleet_user(&scheduler->fleet, job->user);
    ARRAY_EACH (hold, &holder->holds) {
        if (!grant_is_sound(&(*hold)->grant) || !machine_serves((*hold)->grant.machine, user) ||
            (search.demand && !still_passes(&search, &(*hold)->grant)))
            return false;
    }
    return true;
}

void holds_review(struct scheduler *scheduler)
{
    for (size_t group = 0; group < scheduler->governance->groups.count; group++) {
        LIST_EACH (struct member, member, &scheduler->boards[group].leaving, link) {
            if (is_overdue(member, scheduler->now_ms))
                mark_stuck(scheduler, member);
        }
    }
    HOLDER_EACH (holder, scheduler) {
        if (!is_sound(scheduler, holder))
            transition_unhold(scheduler, job_of(holder), NULL);
    }
}

static bool is_ready(const struct allocation *holder)
{
    ARRAY_EACH (hold, &holder->holds) {
        if (!grant_fits_present(&(*hold)->grant, holder->board->fleet))
            return false;
    }
    return true;
}

/* It had its turn when it got its hold, so it does not queue again. */
static void move_to_idle(struct scheduler *scheduler, struct allocation *holder)
{
    struct job *job = job_of(holder);
    struct line line = line_of(scheduler_line_key(scheduler, job, false));
    struct prospect *prospect = shape_prospect(line.key.shape, holder->board->accounts.group);
    if (!prospect || !ask_may_find(scheduler, line.key.shape, prospect))
        return;
    struct ask ask;
    struct choice choice = {0};
    ask_make_for(&ask, scheduler, &line, prospect, holder);
    ask.tier = TIER_ENTITLED;
    if (!place_choose_in(&ask.search, holder->board->pool, &choice))
        return;
    struct assets more = choice_charge(&choice);
    assets_add(&more, &holder->stake.size, -1);
    if (!assets_present(&more)) {
        transition_unhold(scheduler, job, NULL);
        ask_accept(&ask, &choice);
    }
    choice_free(&choice);
}

void holds_move_to_idle(struct scheduler *scheduler)
{
    HOLDER_EACH (holder, scheduler) {
        if (job_of(holder)->state == JOB_WAITING && holder->consumer && holder->holds.count &&
            !is_ready(holder))
            move_to_idle(scheduler, holder);
    }
}

/* In any group, since groups may share hosts. */
static uint64_t first_leaving(const struct scheduler *scheduler)
{
    uint64_t first = UINT64_MAX;
    for (size_t group = 0; group < scheduler->governance->groups.count; group++) {
        const struct list *leaving = &scheduler->boards[group].leaving;
        const struct member *member = CONTAINER_OF(leaving->next, struct member, link);
        if (!list_is_empty(leaving) && member->leaving_as < first)
            first = member->leaving_as;
    }
    return first;
}

/* Once all that was stopping has gone, what it waits for will hardly come. But a later holder may
 * have taken its turn under a cap, and then that one's victims will do. */
static bool is_in_vain(const struct allocation *holder, uint64_t leaving_as, int64_t now_ms)
{
    return leaving_as == UINT64_MAX ||
           (leaving_as > holder->held_as && now_ms - holder->held_at_ms > LONGEST_HOLD_MS);
}

void holds_start(struct scheduler *scheduler)
{
    uint64_t leaving_as = first_leaving(scheduler);
    HOLDER_EACH (holder, scheduler) {
        struct job *job = job_of(holder);
        if (holder->holds.count)
            transition_start(scheduler, job);
        if (holder->holds.count && is_in_vain(holder, leaving_as, scheduler->now_ms))
            transition_unhold(scheduler, job, NULL);
        if (job->has_unsaved_holds)
            transition_emit(scheduler, EFFECT_CHANGED, job);
        if (holder->holds.count)
            continue;
        list_remove(&holder->hold_link);
        if (!job_is_active(job))
            board_remove(holder);
    }
}
