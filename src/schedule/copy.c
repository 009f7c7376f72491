/* A copy of the scheduler, which has all that its decisions go by. */
#include <assert.h>

#include "base/text.h"
#include "place/mig.h"
#include "schedule/steps.h"
#include "schedule/trip.h"

static void copy_machine(struct scheduler *copy, const struct machine *original)
{
    struct machine *machine =
        fleet_add(&copy->fleet, slice_of(original->name), original->down_since_ms);
    machine->up = original->up;
    machine->is_lost = original->is_lost;
    machine->only_observes = original->only_observes;
    machine->runs_images = original->runs_images;
    machine->runs_conda = original->runs_conda;
    machine->purse = original->purse;
    machine->sole_user = fleet_user(&copy->fleet, original->sole_user);
    ARRAY_EACH (drain, &original->drains) {
        ARRAY_PUSH(&machine->drains, *drain);
        machine->drains.items[machine->drains.count - 1].reason = text_copy(drain->reason);
    }
    ARRAY_EACH (stray, &original->strays)
        ARRAY_PUSH(&machine->strays, *stray);
    if (original->node) {
        machine->node = MEMORY_NEW(struct cluster_node);
        *machine->node = *original->node;
        machine->node->cluster = text_copy(original->node->cluster);
    }
    machine->capacity = original->capacity;
    machine->boot_id = text_copy(original->boot_id);
    copy->fleet.mem_bytes += machine->capacity.of[ASSET_MEM];
    if (original->plan)
        machine->plan =
            floorplan_intern(&copy->fleet.floorplans, original->plan->cpus, original->plan->count);
    ARRAY_EACH (gpu, &original->gpus) {
        ARRAY_PUSH(&machine->gpus, *gpu);
        struct machine_gpu *own = &machine->gpus.items[machine->gpus.count - 1];
        memset(own->used, 0, sizeof(own->used));
        if (gpu->mig)
            *(own->mig = MEMORY_NEW(struct mig_card)) = *gpu->mig;
    }
    fleet_touch(&copy->fleet, machine);
}

static void copy_members(struct scheduler *copy, struct allocation *allocation,
                         member_array *members, const member_array *originals)
{
    ARRAY_EACH (each, originals) {
        const struct member *original = *each;
        struct member *member = MEMORY_NEW(struct member);
        *member = (struct member){
            .grant = grant_copy(&original->grant),
            .allocation = allocation,
            .is_shed = original->is_shed,
            .ended = original->ended,
            .rank = original->rank,
            .boot_id = text_copy(original->boot_id),
        };
        list_init(&member->link);
        member->grant.machine = fleet_machine(&copy->fleet, original->grant.machine->entity.row);
        ARRAY_PUSH(members, member);
    }
}

static void copy_job(struct scheduler *copy, const struct job *original)
{
    struct job *job = job_create();
    struct allocation *allocation = &job->allocation;
    job->id = original->id;
    job->user = text_copy(original->user);
    request_copy_terms(&job->request, &original->request);
    after_copy(&job->after, &original->after);
    job->guest = (struct guest){original->guest.role, .fence = fence_hold(original->guest.fence),
                                original->guest.is_shielded};
    if (trip_peer(original))
        trip_of(job)->peer = text_copy(trip_peer(original));
    job->state = original->state;
    job->verdict = original->verdict;
    job->group = text_copy(original->group);
    job->held_group = text_copy(original->held_group);
    job->evictions = original->evictions;
    job->shrinks = original->shrinks;
    job->attempt = original->attempt;
    job->submitted_at_ms = original->submitted_at_ms;
    job->started_at_ms = original->started_at_ms;
    job->is_finishing = original->is_finishing;
    allocation->grace_ms = original->allocation.grace_ms;
    allocation->ended_count = original->allocation.ended_count;
    allocation->ticket.since_ms = original->allocation.ticket.since_ms;
    allocation->ticket.headed_at_ms = original->allocation.ticket.headed_at_ms;
    allocation->ticket.bounces = original->allocation.ticket.bounces;
    allocation->ticket.bounced_at_ms = original->allocation.ticket.bounced_at_ms;
    copy_members(copy, allocation, &allocation->members, &original->allocation.members);
    copy_members(copy, allocation, &allocation->holds, &original->allocation.holds);
    const struct swap *swap = &original->allocation.swap;
    allocation->swap =
        (struct swap){swap->turn, swap->turned_at_ms, swap->away_ms, swap->is_parked};
    copy_members(copy, allocation, &allocation->swap.husks, &swap->husks);
    bool ok = scheduler_restore(copy, job, copy->now_ms);
    assert(ok);
}

void scheduler_copy(struct scheduler *copy, const struct scheduler *original,
                    struct ontology *ontology)
{
    struct buffer record = {0};
    scheduler_init(copy, ontology, original->governance);
    copy->utc_offset_ms = original->utc_offset_ms;
    copy->catalogue = original->catalogue;
    copy->now_ms = copy->fleet.now_ms = original->now_ms;
    MAP_EACH (entry, &original->fleet.sole_users) {
        char *name = text_copy(entry->value);
        map_put(&copy->fleet.sole_users, slice_of(name), name);
    }
    ARRAY_EACH (machine, &original->fleet.machines) {
        if (*machine)
            copy_machine(copy, *machine);
    }
    scheduler_read_hosts(copy);
    scheduler_encode_history(original, &record);
    scheduler_restore_history(copy, buffer_slice(&record));
    ARRAY_EACH (job, &original->jobs) {
        if (!job_has_ended(*job))
            copy_job(copy, *job);
    }
    fleet_stir_all(&copy->fleet);
    scheduler_restore_last_id(copy, original->last_id);
    copy->effects.count = 0;
    buffer_free(&record);
}
