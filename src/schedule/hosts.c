/* The scheduler's events that come from executors. A member's end is not stored until its whole
 * attempt is over: until then its executor keeps the report, and repeats it on each registration.
 */
#include "schedule/transition.h"

#include <stdio.h>

#include "base/text.h"

enum {
    /* After a restart, how long the hosts of restored work are given to join. Until they have, the
     * groups seem smaller than they are, and so do shares and caps. */
    SETTLING_MS = 60000
};

typedef ARRAY(struct member_id) id_array;

static void emit(struct scheduler *scheduler, enum effect_type type, struct member_id id,
                 struct machine *machine, enum stop_mode mode)
{
    ARRAY_PUSH(&scheduler->effects, (struct effect){type, id, machine, mode});
}

static struct member *current_member(const struct scheduler *scheduler, struct member_id id)
{
    struct job *job = scheduler_find(scheduler, id.job);
    bool current = job && job_is_active(job) && job->attempt == id.attempt && id.rank >= 0 &&
                   (size_t)id.rank < job->allocation.members.count;
    return current ? job->allocation.members.items[id.rank] : NULL;
}

struct member *scheduler_live_member(const struct scheduler *scheduler, struct member_id id)
{
    struct member *member = current_member(scheduler, id);
    return member && !member->ended ? member : NULL;
}

void scheduler_report(struct scheduler *scheduler, struct machine *machine,
                      const struct member_report *report, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    struct member *member = current_member(scheduler, report->id);
    bool running = report->fate == MEMBER_RUNNING;
    if (!member || member->grant.machine != machine ||
        (member->ended && (running || member->is_shed)))
        emit(scheduler, running ? EFFECT_STOP : EFFECT_FORGET, report->id, machine, STOP_KILL);
    else if (!running && !member->ended)
        transition_member_ended(scheduler, report);
}

/* By job, and then the highest rank first, so that an elastic job sheds what it can. */
static int compare_ids(const void *first, const void *second)
{
    const struct member_id *a = first;
    const struct member_id *b = second;
    return a->job != b->job ? (a->job > b->job) - (a->job < b->job)
                            : (a->rank < b->rank) - (a->rank > b->rank);
}

/* The members that have started there. The caller frees it, and may meanwhile end any of them. */
static id_array members_on(const struct machine *machine)
{
    id_array ids = {0};
    ARRAY_EACH (lot, &machine->lots) {
        ARRAY_EACH (grant, &(*lot)->grants) {
            const struct member *member = member_of(*grant);
            const struct job *job = job_of(member->allocation);
            if (member->rank != MEMBER_NO_RANK)
                ARRAY_PUSH(&ids, (struct member_id){job->id, job->attempt, member->rank});
        }
    }
    if (ids.count)
        qsort(ids.items, ids.count, sizeof(*ids.items), compare_ids);
    return ids;
}

/* Brings one live member into line with what its executor has just said, or left unsaid. */
static void reconcile(struct scheduler *scheduler, const struct member *member, struct member_id id,
                      bool reported)
{
    struct machine *machine = member->grant.machine;
    bool is_stopping = job_of(member->allocation)->state == JOB_STOPPING || member->is_shed;
    struct member_report end;
    if (reported) {
        if (is_stopping)
            emit(scheduler, EFFECT_STOP, id, machine, STOP_SIGNAL);
    } else if (strcmp(member->boot_id, machine->boot_id) != 0) {
        end = member_report_end(id, MEMBER_LOST, 0, "was lost when %s restarted", machine->name);
        transition_member_ended(scheduler, &end);
    } else if (is_stopping) {
        end = member_report_end(id, MEMBER_LOST, 0, "never started");
        transition_member_ended(scheduler, &end);
    } else {
        emit(scheduler, EFFECT_LAUNCH, id, machine, STOP_SIGNAL);
    }
}

static void note_change(struct scheduler *scheduler, struct machine *machine, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    scheduler->era++;
    fleet_touch(&scheduler->fleet, machine);
}

void scheduler_host_up(struct scheduler *scheduler, struct machine *machine,
                       const struct registration *registration, int64_t now_ms)
{
    note_change(scheduler, machine, now_ms);
    machine->up = true;
    machine->is_lost = false;
    ARRAY_EACH (gpu, &machine->gpus)
        gpu->exists &= machine->boot_id && strcmp(machine->boot_id, registration->boot_id) == 0;
    free(machine->boot_id);
    machine->boot_id = text_copy(registration->boot_id);
    machine->plan =
        floorplan_intern(&scheduler->fleet.floorplans, registration->cpus, registration->cpu_count);

    struct map reported = {0};
    for (size_t i = 0; i < registration->report_count; i++) {
        map_put(&reported, member_id_key(&registration->reports[i].id), machine);
        scheduler_report(scheduler, machine, &registration->reports[i], now_ms);
    }
    id_array ids = members_on(machine);
    ARRAY_EACH (id, &ids) {
        const struct member *member = scheduler_live_member(scheduler, *id);
        if (member)
            reconcile(scheduler, member, *id, map_get(&reported, member_id_key(id)));
    }
    ARRAY_FREE(&ids);
    map_free(&reported);
}

void scheduler_host_down(struct scheduler *scheduler, struct machine *machine, int64_t now_ms)
{
    note_change(scheduler, machine, now_ms);
    machine->down_since_ms = machine->up ? now_ms : machine->down_since_ms;
    machine->up = false;
}

void scheduler_host_lost(struct scheduler *scheduler, struct machine *machine, int64_t now_ms)
{
    scheduler_host_down(scheduler, machine, now_ms);
    machine->is_lost = true;
    id_array ids = members_on(machine);
    ARRAY_EACH (id, &ids) {
        struct member_report end =
            member_report_end(*id, MEMBER_LOST, 0, "was lost when %s fell silent", machine->name);
        if (scheduler_live_member(scheduler, *id))
            transition_member_ended(scheduler, &end);
    }
    ARRAY_FREE(&ids);
}

void scheduler_host_changed(struct scheduler *scheduler, struct machine *machine)
{
    fleet_touch(&scheduler->fleet, machine);
}

/* Acts on a failed GPU under the member, or on its host having left its group. */
static void check_member(struct scheduler *scheduler, struct member *member)
{
    struct job *job = job_of(member->allocation);
    struct machine *machine = member->grant.machine;
    ARRAY_EACH (share, &member->grant.gpus) {
        char detail[300];
        if (job->state != JOB_RUNNING || member->is_shed ||
            !machine_gpu(machine, share->index)->is_broken)
            continue;
        snprintf(detail, sizeof(detail), "was lost when gpu%u of %s failed", share->index,
                 machine->name);
        transition_lose(scheduler, member, detail);
    }
    if (!assets_present(&member->grant.lot->capacity)) {
        scheduler_detach(job);
        scheduler_attach(scheduler, job);
        scheduler->is_unsorted = true;
    }
}

static bool needs_check(const struct machine *machine)
{
    bool any = false;
    ARRAY_EACH (gpu, &machine->gpus)
        any |= gpu->is_broken && gpu->used[TENSE_PLANNED].milli;
    ARRAY_EACH (lot, &machine->lots)
        any |= (*lot)->grants.count && !assets_present(&(*lot)->capacity);
    return any && machine->up;
}

static void check_members(struct scheduler *scheduler, const struct machine *machine)
{
    id_array ids = members_on(machine);
    ARRAY_EACH (id, &ids) {
        struct member *member = scheduler_live_member(scheduler, *id);
        if (member)
            check_member(scheduler, member);
    }
    ARRAY_FREE(&ids);
}

/* A host that has only just gone down may come back able to do what none of the others can. */
static bool knows_all_hosts(const struct fleet *fleet)
{
    bool any = false;
    ARRAY_EACH (machine, &fleet->machines) {
        if (*machine && !(*machine)->up && !(*machine)->is_lost && (*machine)->boot_id)
            return false;
        any |= *machine && (*machine)->up;
    }
    return any;
}

static bool awaits_hosts(const struct scheduler *scheduler)
{
    ARRAY_EACH (machine, &scheduler->fleet.machines) {
        if (*machine && !(*machine)->boot_id && (*machine)->used[TENSE_PRESENT].of[ASSET_CPU] &&
            scheduler->now_ms - (*machine)->down_since_ms < SETTLING_MS)
            return true;
    }
    return false;
}

void scheduler_read_hosts(struct scheduler *scheduler)
{
    struct fleet *fleet = &scheduler->fleet;
    scheduler->is_settling = scheduler->is_settling && awaits_hosts(scheduler);
    if (!fleet->stale.count)
        return;
    scheduler->lines.generation++;
    ARRAY_EACH (machine, &fleet->stale) {
        struct assets before = (*machine)->capacity;
        (*machine)->is_stale = fleet_read(fleet, *machine, scheduler->now_ms);
        scheduler->era += memcmp(&before, &(*machine)->capacity, sizeof(before)) != 0;
    }
    size_t kept = 0;
    ARRAY_EACH (machine, &fleet->stale) {
        if (needs_check(*machine))
            check_members(scheduler, *machine);
        if ((*machine)->is_stale)
            fleet->stale.items[kept++] = *machine;
    }
    fleet->stale.count = kept;
    scheduler->knows_all_hosts = knows_all_hosts(fleet);
    scheduler_survey(scheduler);
}
