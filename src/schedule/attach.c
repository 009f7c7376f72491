/* Derives a job's place in the ledgers and lines from what is stored of it. */
#include "base/text.h"
#include "schedule/swap.h"
#include "schedule/transition.h"

static const char *name_of(const struct scheduler *scheduler, const struct board *board)
{
    return scheduler->governance->groups.items[board->accounts.group].name;
}

struct shape *scheduler_shape(struct scheduler *scheduler, const struct job *job, bool is_growth)
{
    if (!job_is_swapped(job))
        return lines_shape(&scheduler->lines, &job->request, job,
                           is_growth ? name_of(scheduler, job->allocation.board) : NULL);
    struct request request;
    request_init(&request);
    swap_describe_return(job, &request);
    struct shape *shape = lines_shape(&scheduler->lines, &request, job, NULL);
    request_free(&request);
    return shape;
}

struct line_key scheduler_line_key(struct scheduler *scheduler, const struct job *job,
                                   bool is_growth)
{
    const struct request *request = &job->request;
    return (struct line_key){
        scheduler_shape(scheduler, job, is_growth),
        job->allocation.consumer,
        request->priority,
        request->time_limit_ms,
        job->attempt ? REQUEST_UNSET : request->wait_limit_ms,
        request->preemptible && !job->guest.is_shielded,
        is_growth,
    };
}

static bool holds_capacity(const struct job *job, const struct member *member)
{
    return job_is_active(job) && !(member->is_shed && member->ended);
}

static bool has_all_hosts(const struct job *job, uint32_t group)
{
    ARRAY_EACH (member, &job->allocation.members) {
        const struct machine *machine = (*member)->grant.machine;
        if (holds_capacity(job, *member) && machine->up && !machine_is_in(machine, group))
            return false;
    }
    return true;
}

/* Running work stays in its group while that has its hosts, and else moves to the first that has.
 */
static struct board *board_for(struct scheduler *scheduler, struct job *job)
{
    const struct governance *governance = scheduler->governance;
    char **name = job_is_active(job) ? &job->group : &job->held_group;
    uint32_t group;
    if (!governance_find_group(governance, slice_of(*name), &group, &(struct error){0}))
        group = (uint32_t)governance->groups.count - 1;
    for (uint32_t other = 0; !has_all_hosts(job, group) && other < governance->groups.count;
         other++)
        group = has_all_hosts(job, other) ? other : group;
    struct board *board = &scheduler->boards[group];
    if (!*name || strcmp(*name, name_of(scheduler, board)) != 0) {
        free(*name);
        *name = text_copy(name_of(scheduler, board));
        transition_emit(scheduler, EFFECT_CHANGED, job);
    }
    return board;
}

static void join(struct scheduler *scheduler, struct member *member, uint32_t group)
{
    struct fleet *fleet = &scheduler->fleet;
    member->grant.traits = &member->allocation->traits;
    grant_join(&member->grant, fleet_lot(fleet, member->grant.machine, group), fleet);
}

static bool enter_members(struct scheduler *scheduler, struct job *job)
{
    struct allocation *allocation = &job->allocation;
    uint32_t group = allocation->board->accounts.group;
    ARRAY_EACH (each, &allocation->members) {
        struct member *member = *each;
        if (!holds_capacity(job, member))
            continue;
        if (grant_collides(&member->grant))
            return false;
        /* That it ended with its host was not stored, so the host is waited for once more. */
        if (member->grant.machine->is_lost && !member->ended) {
            member->grant.machine->is_lost = false;
            scheduler_save_host(scheduler, member->grant.machine);
        }
        member->grant.is_dormant = allocation->swap.husks.count;
        join(scheduler, member, group);
        member_enter(member, TENSE_PRESENT, true);
        if (job->state == JOB_RUNNING && !member->is_shed)
            member_enter(member, TENSE_PLANNED, true);
        else
            transition_mark_leaving(scheduler, member);
        member->leaving_as = 0; /* any hold may count on it */
    }
    if (allocation_is_going_out(allocation)) {
        struct member *husk = allocation->swap.husks.items[0];
        if (grant_collides(&husk->grant))
            return false;
        join(scheduler, husk, group);
        member_enter(husk, TENSE_PRESENT, true);
        transition_mark_leaving(scheduler, husk);
        husk->leaving_as = 0;
    }
    ARRAY_EACH (hold, &allocation->holds) {
        join(scheduler, *hold, group);
        member_enter(*hold, TENSE_PLANNED, true);
    }
    allocation->held_at_ms = scheduler->now_ms;
    allocation->held_as = ++scheduler->moves;
    if (allocation->holds.count)
        list_append(&scheduler->holding, &allocation->hold_link);
    return true;
}

void scheduler_profile(struct scheduler *scheduler, struct job *job)
{
    const struct request *request = &job->request;
    const struct spec *spec = request_spec(request);
    struct allocation *allocation = &job->allocation;
    const struct consumer *consumer =
        consumer_tree_find(scheduler->governance->consumers, slice_of(job_consumer(job)));
    allocation->consumer = consumer && !consumer->children.count ? consumer : NULL;
    allocation->stake = (struct stake){
        .priority = request->priority,
        .arrival = job->id,
        .since_ms = job_is_active(job) ? job_placed_at_ms(job) : INT64_MAX,
        .is_preemptible = request->preemptible && !job->guest.is_shielded,
        .is_best_effort = spec->policy.class == CLASS_BEST_EFFORT,
        .is_interactive = spec->workload.type == JOB_TYPE_INTERACTIVE,
    };
    allocation->least = request_least_members(request);
    allocation->most = request->members;
    allocation->checkpoint_ms = spec->workload.checkpoint_ms;
    allocation->may_swap = spec->hardware.may_swap;
    allocation->is_movable = !allocation->may_swap &&
                             (allocation->checkpoint_ms || allocation->stake.is_best_effort) &&
                             allocation->stake.is_preemptible && request->requeue &&
                             allocation->least == allocation->most;
    allocation->traits = demand_traits(spec, scheduler_shape(scheduler, job, false)->resreq,
                                       ontology_schema(scheduler->fleet.ontology));
    allocation->traits.owner = job->id;
    allocation->traits.consumer = job_consumer(job);
    allocation->traits.name = request->name;
}

/* A request that can never run says nothing of what will. */
static void observe(struct scheduler *scheduler, const struct shape *shape)
{
    for (size_t i = 0; !shape->fault && i < shape->groups.count; i++) {
        uint32_t group = shape->groups.items[i];
        if (shape_prospect(shape, group) || !scheduler->knows_all_hosts)
            place_observe(&scheduler->fleet, &scheduler->fleet.pools[group], &shape->demand);
    }
}

bool scheduler_attach(struct scheduler *scheduler, struct job *job)
{
    struct allocation *allocation = &job->allocation;
    int64_t from_ms = job_is_active(job) ? job->started_at_ms : scheduler->now_ms;
    scheduler_profile(scheduler, job);
    if (job->guest.role != GUEST_WATCHED && !job_is_swapped(job))
        observe(scheduler, scheduler_shape(scheduler, job, false));
    transition_set_end(job, from_ms);
    if (job_is_active(job) || allocation->holds.count) {
        board_add(board_for(scheduler, job), allocation);
        board_note_newest(allocation, job_is_active(job) ? job_placed_at_ms(job) : from_ms);
        if (!enter_members(scheduler, job))
            return false;
    }
    transition_file(scheduler, job);
    return true;
}

static void take_out(const member_array *members)
{
    ARRAY_EACH (member, members) {
        member_release(*member, 0);
        (*member)->is_stuck = false;
    }
}

void scheduler_detach(struct job *job)
{
    struct allocation *allocation = &job->allocation;
    lines_leave(allocation, 0);
    if (!allocation->board)
        return;
    take_out(&allocation->members);
    take_out(&allocation->holds);
    take_out(&allocation->swap.husks);
    list_remove(&allocation->hold_link);
    board_remove(allocation);
}
