/* Derives a job's place in the ledgers and lines from what is stored of it. */
#include "base/text.h"
#include "schedule/transition.h"

static int64_t or_zero(int64_t amount)
{
    return amount == REQUEST_UNSET ? 0 : amount;
}

static const char *name_of(const struct scheduler *scheduler, const struct board *board)
{
    return scheduler->governance->groups.items[board->accounts.group].name;
}

struct shape *scheduler_shape(struct scheduler *scheduler, const struct job *job, bool is_growth)
{
    const struct request *request = &job->request;
    struct demand demand = {
        .members = is_growth ? 1 : request_least_members(request),
        .cpu_milli = request->cpu_milli == REQUEST_UNSET ? 1000 : request->cpu_milli,
        .mem_bytes = or_zero(request->mem_bytes),
        .gpu_milli = or_zero(request->gpu_milli),
        .gpu_mem_bytes = or_zero(request->gpu_mem_bytes),
    };
    return lines_shape(&scheduler->lines, &demand,
                       is_growth ? name_of(scheduler, job->allocation.board) : request->groups,
                       request->resreq);
}

struct line_key scheduler_line_key(struct scheduler *scheduler, const struct job *job,
                                   bool is_growth)
{
    const struct request *request = &job->request;
    return (struct line_key){
        job->allocation.consumer,
        scheduler_shape(scheduler, job, is_growth),
        request->priority,
        request->time_limit_ms,
        job->attempt ? REQUEST_UNSET : request->wait_limit_ms,
        request->preemptible,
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
        grant_join(&member->grant, fleet_lot(&scheduler->fleet, member->grant.machine, group));
        member_enter(member, TENSE_PRESENT, true);
        if (job->state == JOB_RUNNING && !member->is_shed)
            member_enter(member, TENSE_PLANNED, true);
        else
            transition_mark_leaving(scheduler, member);
        member->leaving_as = 0; /* any hold may count on it */
    }
    ARRAY_EACH (hold, &allocation->holds) {
        grant_join(&(*hold)->grant, fleet_lot(&scheduler->fleet, (*hold)->grant.machine, group));
        member_enter(*hold, TENSE_PLANNED, true);
    }
    allocation->held_at_ms = scheduler->now_ms;
    allocation->held_as = ++scheduler->moves;
    if (allocation->holds.count)
        list_append(&scheduler->holding, &allocation->hold_link);
    return true;
}

bool scheduler_attach(struct scheduler *scheduler, struct job *job)
{
    const struct request *request = &job->request;
    struct allocation *allocation = &job->allocation;
    const struct consumer *consumer =
        consumer_tree_find(scheduler->governance->consumers, slice_of(job_consumer(job)));
    int64_t from_ms = job_is_active(job) ? job->started_at_ms : scheduler->now_ms;
    allocation->consumer = consumer && !consumer->children.count ? consumer : NULL;
    allocation->stake = (struct stake){.priority = request->priority,
                                       .arrival = job->id,
                                       .since_ms = job_is_active(job) ? from_ms : INT64_MAX,
                                       .is_preemptible = request->preemptible};
    allocation->least = request_least_members(request);
    allocation->most = request->members;
    allocation->binds = request->cpu_milli != REQUEST_UNSET && request->cpu_milli % 1000 == 0;
    allocation->ends_at_ms =
        request->time_limit_ms == REQUEST_UNSET ? INT64_MAX : from_ms + request->time_limit_ms;
    if (job_is_active(job) || allocation->holds.count) {
        board_add(board_for(scheduler, job), allocation);
        board_note_newest(allocation, from_ms);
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
    list_remove(&allocation->hold_link);
    board_remove(allocation);
}
