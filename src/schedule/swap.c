#include "schedule/swap.h"

#include "base/text.h"
#include "base/units.h"
#include "schedule/ask.h"
#include "schedule/drains.h"
#include "schedule/transition.h"

static struct member *husk_of(const struct job *job)
{
    return job->allocation.swap.husks.items[0];
}

/* Work that reserves nothing may be using what the ledgers show as free. */
static bool has_memory(const struct fleet *fleet, const struct member *member, int64_t state_bytes)
{
    const struct grant *grant = &member->grant;
    const struct allocation *allocation = member->allocation;
    struct assets more = {{[ASSET_MEM] = state_bytes}}, unplanned = more;
    unplanned.of[ASSET_MEM] += grant->is_in[TENSE_PLANNED] ? 0 : grant->amount.of[ASSET_MEM];
    struct room room;
    room_of(&room, grant->lot, HORIZON_SOON);
    struct value free_mib = ontology_get(fleet->ontology, grant->machine->entity, fleet->ids.mem);
    const struct accounts *accounts = &allocation->board->accounts;
    return room.mem_bytes >= unplanned.of[ASSET_MEM] &&
           grant_fits_present(&(struct grant){more, grant->machine, grant->lot, .is_clear = true},
                              NULL) &&
           (free_mib.type != VALUE_NUMERIC ||
            free_mib.number * (double)UNITS_MIB >= (double)state_bytes) &&
           !accounts_admit(accounts, allocation->stake.account, BOOK_PLANNED, &unplanned).kind &&
           !accounts_admit(accounts, allocation->stake.account, BOOK_PRESENT, &more).kind;
}

bool swap_is_possible(const struct allocation *allocation)
{
    if (!allocation->may_swap || job_of(allocation)->state != JOB_RUNNING ||
        allocation->swap.husks.count)
        return false;
    const struct member *member = allocation->members.items[0];
    const struct grant *grant = &member->grant;
    bool can = grant->machine->up && !member->is_stuck && grant->gpus.count;
    ARRAY_EACH (share, &grant->gpus)
        can &= share->mem_bytes > 0 && share->index < DEMAND_MOST_PINNED;
    return can && has_memory(allocation->board->fleet, member, grant_gpu_bytes(grant));
}

static bool excludes(struct fleet *fleet, const struct grant *claimed, const struct grant *dormant)
{
    if (claimed->machine == dormant->machine)
        return traits_clash(claimed->traits, dormant->traits, true);
    if (!claimed->traits->keeps_domain)
        return false;
    const struct domains *domains = fleet_domains(fleet, claimed->traits->domain);
    return domains_of(domains, claimed->machine) == domains_of(domains, dormant->machine);
}

static bool is_possible_beside(const struct allocation *allocation, struct choice *claim)
{
    choice_draft(claim);
    bool is = swap_is_possible(allocation);
    choice_withdraw(claim);
    for (size_t i = 0; is && i < claim->count; i++)
        is = !excludes(allocation->board->fleet, &claim->grants[i],
                       &allocation->members.items[0]->grant);
    return is;
}

struct effect swap_order(const struct job *job)
{
    return (struct effect){EFFECT_SWAP,
                           {job->id, job->attempt, 0},
                           job->allocation.members.items[0]->grant.machine,
                           .turn = job->allocation.swap.turn};
}

static void take_turn(struct scheduler *scheduler, struct job *job)
{
    struct swap *swap = &job->allocation.swap;
    swap->away_ms += swap_turn_is_out(swap->turn) ? scheduler->now_ms - swap->turned_at_ms : 0;
    swap->turn++;
    swap->turned_at_ms = job->allocation.ticket.since_ms = job->idle_since_ms = scheduler->now_ms;
    job->allocation.ticket.has_headed = false;
    transition_set_end(job, job->started_at_ms);
    transition_file(scheduler, job);
    transition_emit(scheduler, EFFECT_CHANGED, job);
    ARRAY_PUSH(&scheduler->effects, swap_order(job));
}

bool swap_out(struct scheduler *scheduler, struct job *job, struct choice *claim, bool parks)
{
    if (!job->allocation.may_swap ||
        !is_possible_beside(&job->allocation, claim ? claim : &(struct choice){0}))
        return false;
    transition_mark_leaving(scheduler, allocation_make_husk(&job->allocation));
    job->allocation.swap.is_parked = parks;
    free(job->setback);
    job->setback = NULL;
    take_turn(scheduler, job);
    return true;
}

void swap_in(struct scheduler *scheduler, struct job *job)
{
    if (!allocation_resume(&job->allocation))
        return;
    free(job->setback);
    job->setback = NULL;
    job->allocation.stake.since_ms = scheduler->now_ms;
    board_note_newest(&job->allocation, scheduler->now_ms);
    take_turn(scheduler, job);
}

static void set_parked(struct scheduler *scheduler, struct job *job, bool is_parked)
{
    if (job->allocation.swap.is_parked == is_parked)
        return;
    job->allocation.swap.is_parked = is_parked;
    job->allocation.ticket.since_ms = scheduler->now_ms;
    transition_unhold(scheduler, job, NULL);
    transition_emit(scheduler, EFFECT_CHANGED, job);
    scheduler->era++;
}

bool swap_park(struct scheduler *scheduler, struct job *job, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    if (job_is_swapped(job))
        set_parked(scheduler, job, true);
    else if (swap_out(scheduler, job, NULL, true))
        scheduler->era++;
    return job_is_swapped(job);
}

void swap_wake(struct scheduler *scheduler, struct job *job, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    if (job_is_swapped(job))
        set_parked(scheduler, job, false);
}

void swap_note_report(struct scheduler *scheduler, struct job *job, int64_t turn)
{
    if (!allocation_is_going_out(&job->allocation) || turn != job->allocation.swap.turn)
        return;
    husk_of(job)->ended = true;
    member_release(husk_of(job), scheduler->now_ms);
    transition_file(scheduler, job);
    transition_emit(scheduler, EFFECT_CHANGED, job);
}

bool swap_contends(const struct job *swapped, const struct job *running)
{
    const struct grant *home = &husk_of(swapped)->grant;
    const struct grant *grant = &running->allocation.members.items[0]->grant;
    return home->machine == grant->machine && grant_gpu_mask(home) & grant_gpu_mask(grant);
}

void swap_review(struct scheduler *scheduler, struct job *job)
{
    struct member *member = job->allocation.members.items[0];
    const struct machine *machine = member->grant.machine;
    const struct lot *lot = member->grant.lot;
    if (!machine->up)
        return;
    bool is_drained = drains_foremost(machine, DRAIN_WHOLE_HOST), is_regrouped = false;
    ARRAY_EACH (share, &husk_of(job)->grant.gpus) {
        is_drained |= drains_foremost(machine, (int32_t)share->index) != NULL;
        is_regrouped |= machine_gpu(member->grant.machine, share->index)->exists &&
                        (share->index < lot->first_gpu || share->index >= lot->end_gpu);
    }
    if (is_drained || is_regrouped)
        transition_displace(scheduler, member,
                            is_drained ? "was swapped out when its GPUs were drained, or failed"
                                       : "was swapped out when its GPUs left its group");
}

bool swap_could_start_afresh(struct scheduler *scheduler, const struct job *job)
{
    if (!job_is_swapped(job) || allocation_is_going_out(&job->allocation))
        return false;
    scheduler_survey(scheduler);
    struct shape *shape = lines_shape(&scheduler->lines, &job->request, job, NULL);
    bool could = false;
    ARRAY_EACH (prospect, &shape->prospects)
        could = could || ask_may_find(scheduler, shape, prospect);
    return could;
}

void swap_describe_return(const struct job *job, struct request *request)
{
    const struct grant *home = &husk_of(job)->grant;
    int64_t cpu_milli = home->amount.of[ASSET_CPU];
    request->cpu_milli = home->cpus.count || cpu_milli % 1000 ? cpu_milli : REQUEST_UNSET;
    if (job->request.gpu_mem_bytes > 0)
        request->gpu_mem_bytes = job->request.gpu_mem_bytes;
    else
        request->gpu_milli = home->amount.of[ASSET_GPU];
    request->groups = text_copy(job->group);
}
