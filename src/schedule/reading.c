/* Takes in the hosts that have changed, at a cost that goes by their number and not the fleet's.
 *
 * Most values that change bear on nothing that the scheduler keeps, since searches read them from
 * the ontology as they go. A few mean that the host is read again. Only the rare change of what a
 * host could ever run has every shape's prospects reviewed at once; otherwise that is left to the
 * next tick. */
#include "place/mig.h"
#include "schedule/drains.h"
#include "schedule/transition.h"

enum {
    /* After a restart, how long the hosts of restored work are given to join. Until they have, the
     * groups seem smaller than they are, and so do shares and caps. */
    SETTLING_MS = 60000
};

void scheduler_host_changed(struct scheduler *scheduler, struct machine *machine)
{
    fleet_touch(&scheduler->fleet, machine);
}

/* Acts on a drain's deadline, or on the member's host having left its group. */
static void check_member(struct scheduler *scheduler, struct member *member)
{
    struct job *job = job_of(member->allocation);
    drains_enforce(scheduler, member);
    if (member->grant.machine->up && !assets_present(&member->grant.lot->capacity)) {
        scheduler_detach(job);
        scheduler_attach(scheduler, job);
        scheduler->is_unsorted = true;
    }
}

static void check_members(struct scheduler *scheduler, const struct machine *machine)
{
    bool is_needed = machine->drains.count;
    ARRAY_EACH (lot, &machine->lots)
        is_needed |= machine->up && (*lot)->grants.count && !assets_present(&(*lot)->capacity);
    if (!is_needed)
        return;
    member_id_array ids = scheduler_members_on(machine);
    ARRAY_EACH (id, &ids) {
        struct member *member = scheduler_live_member(scheduler, *id);
        if (member)
            check_member(scheduler, member);
    }
    ARRAY_FREE(&ids);
}

/* A host that has only just gone down may come back able to do what none of the others can. */
static void count_presence(struct scheduler *scheduler, struct machine *machine)
{
    bool is_awaited =
        !machine->up && !machine->is_lost && machine->boot_id && !machine->only_observes;
    scheduler->up_count += machine->up - machine->is_counted_up;
    scheduler->awaited_count += is_awaited - machine->is_counted_awaited;
    machine->is_counted_up = machine->up;
    machine->is_counted_awaited = is_awaited;
    scheduler->knows_all_hosts = scheduler->up_count && !scheduler->awaited_count;
}

/* A host that is no longer waited for never is again, so each look goes on from the last. */
static bool awaits_restored_work(struct scheduler *scheduler)
{
    for (; scheduler->settled_count < scheduler->fleet.machines.count; scheduler->settled_count++) {
        const struct machine *machine = scheduler->fleet.machines.items[scheduler->settled_count];
        if (machine && !machine->plan && machine->used[TENSE_PRESENT].of[ASSET_CPU] &&
            scheduler->now_ms - machine->down_since_ms < SETTLING_MS)
            return true;
    }
    return false;
}

static int64_t count_gpus_in_lots(const struct machine *machine)
{
    int64_t milli = 0;
    ARRAY_EACH (lot, &machine->lots)
        milli += (*lot)->capacity.of[ASSET_GPU];
    return milli;
}

static void read_host(struct scheduler *scheduler, struct machine *machine)
{
    struct fleet *fleet = &scheduler->fleet;
    struct assets before = machine->capacity;
    int64_t gpu_milli = count_gpus_in_lots(machine);
    machine->review_at_ms = INT64_MAX;
    machine->is_stale = false;
    scheduler_review_host_at(scheduler, machine, fleet_read(fleet, machine, scheduler->now_ms));
    health_review(scheduler, machine);
    drains_apply(scheduler, machine);
    fleet_divide(fleet, machine);
    drains_show(fleet, machine);
    mig_show(fleet, machine);
    count_presence(scheduler, machine);
    bool is_resized = memcmp(&before, &machine->capacity, sizeof(before)) != 0;
    scheduler->era += is_resized;
    scheduler->lines.generation +=
        machine->is_restated || is_resized || gpu_milli != count_gpus_in_lots(machine);
    machine->is_restated = false;
}

void scheduler_read_hosts(struct scheduler *scheduler)
{
    struct fleet *fleet = &scheduler->fleet;
    scheduler->is_settling = scheduler->is_settling && awaits_restored_work(scheduler);
    if (!fleet->stale.count)
        return;
    machine_queue read = fleet->stale;
    fleet->stale = (machine_queue){0};
    ARRAY_EACH (machine, &read)
        read_host(scheduler, *machine);
    ARRAY_EACH (machine, &read)
        check_members(scheduler, *machine);
    ARRAY_FREE(&read);
    scheduler_survey(scheduler);
}

void scheduler_watch_hosts(struct scheduler *scheduler)
{
    struct fleet *fleet = &scheduler->fleet;
    int64_t now_ms = scheduler->now_ms;
    scheduler->next_review_ms = INT64_MAX;
    ARRAY_EACH (slot, &fleet->machines) {
        struct machine *machine = *slot;
        if (!machine)
            continue;
        if (!machine->up && !machine->is_lost &&
            now_ms - machine->down_since_ms >= scheduler->governance->lost_after_ms)
            scheduler_host_lost(scheduler, machine, now_ms);
        if (machine->review_at_ms <= now_ms)
            fleet_stir(fleet, machine);
        else
            scheduler_review_host_at(scheduler, machine, machine->review_at_ms);
    }
    scheduler->lines.generation += fleet->has_drifted;
    fleet->has_drifted = false;
    scheduler_read_hosts(scheduler);
}
