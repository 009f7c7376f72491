/* The scheduler's events that come from executors. A member's end is not stored until its whole
 * attempt is over: until then its executor keeps the report, and repeats it on each registration.
 */
#include "schedule/transition.h"

#include "base/text.h"
#include "schedule/drains.h"
#include "schedule/swap.h"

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

static void note_stray(struct scheduler *scheduler, struct machine *machine, struct member_id id,
                       bool is_running)
{
    struct stray stray = {id.job, id.attempt, id.rank};
    size_t before = machine->strays.count;
    for (size_t i = before; i-- > 0;) {
        if (memcmp(&machine->strays.items[i], &stray, sizeof(stray)) == 0)
            machine->strays.items[i] = machine->strays.items[--machine->strays.count];
    }
    if (is_running)
        ARRAY_PUSH(&machine->strays, stray);
    if (machine->strays.count != before) {
        scheduler->era++;
        fleet_touch(&scheduler->fleet, machine);
    }
}

void scheduler_report(struct scheduler *scheduler, struct machine *machine,
                      const struct member_report *report, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    if (report->exit_code && machine->is_stale && machine->gpus.count)
        scheduler_read_hosts(scheduler); /* a GPU that has just failed may be the cause */
    struct member *member = current_member(scheduler, report->id);
    bool running = report->fate == MEMBER_RUNNING;
    bool is_current = member && member->grant.machine == machine;
    if (report->blames_host && !(is_current && member->has_blamed_host)) {
        drains_blame(scheduler, machine, report);
        if (is_current) {
            member->has_blamed_host = true;
            transition_emit(scheduler, EFFECT_CHANGED, job_of(member->allocation));
        }
    }
    bool is_stale = !is_current || (member->ended && (running || member->is_shed));
    note_stray(scheduler, machine, report->id, is_stale && running);
    if (is_stale)
        emit(scheduler, running ? EFFECT_STOP : EFFECT_FORGET, report->id, machine, STOP_KILL);
    else if (!running && !member->ended)
        transition_member_ended(scheduler, report);
    else if (running)
        swap_note_report(scheduler, job_of(member->allocation), report->swap_turn);
}

/* By job, and then the highest rank first, so that an elastic job sheds what it can. */
static int compare_ids(const void *first, const void *second)
{
    const struct member_id *a = first;
    const struct member_id *b = second;
    return a->job != b->job ? (a->job > b->job) - (a->job < b->job)
                            : (a->rank < b->rank) - (a->rank > b->rank);
}

member_id_array scheduler_members_on(const struct machine *machine)
{
    member_id_array ids = {0};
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
        else if (member->allocation->swap.turn)
            ARRAY_PUSH(&scheduler->effects, swap_order(job_of(member->allocation)));
    } else if (strcmp(member->boot_id, machine->boot_id) != 0) {
        end = member_report_end(id, MEMBER_LOST, 0, "was lost when %s restarted", machine->name);
        transition_member_ended(scheduler, &end);
    } else if (is_stopping || member->allocation->swap.turn) {
        end = member_report_end(id, MEMBER_LOST, 0, "never started");
        transition_member_ended(scheduler, &end);
    } else if (machine->only_observes ||
               !machine_serves(machine,
                               fleet_user(&scheduler->fleet, job_of(member->allocation)->user))) {
        end = member_report_end(id, MEMBER_LOST, 0,
                                "was lost when %s came back with an agent that cannot run it",
                                machine->name);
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

/* A reboot resets its GPUs. */
static void note_boot(struct scheduler *scheduler, struct machine *machine, const char *boot_id)
{
    if (machine->boot_id && strcmp(machine->boot_id, boot_id) == 0)
        return;
    ARRAY_EACH (gpu, &machine->gpus)
        gpu->exists = false;
    for (size_t i = machine->drains.count; i-- > 0;) {
        if (machine->drains.items[i].origin == DRAIN_BY_FAULT)
            drains_remove(scheduler, machine, &machine->drains.items[i]);
    }
    free(machine->boot_id);
    machine->boot_id = text_copy(boot_id);
    scheduler_save_host(scheduler, machine);
}

/* With each new name, waiting work that was alike may no longer be. */
static void note_sole_user(struct scheduler *scheduler, struct machine *machine, const char *name)
{
    struct map *known = &scheduler->fleet.sole_users;
    machine->sole_user = name ? map_get(known, slice_of(name)) : NULL;
    if (!name || machine->sole_user)
        return;
    char *copy = text_copy(name);
    map_put(known, slice_of(copy), copy);
    machine->sole_user = copy;
    ARRAY_EACH (job, &scheduler->jobs) {
        if ((*job)->allocation.ticket.line)
            transition_file(scheduler, *job);
    }
}

static void set_lost(struct scheduler *scheduler, struct machine *machine, bool is_lost)
{
    if (machine->is_lost != is_lost && machine->boot_id)
        scheduler_save_host(scheduler, machine);
    machine->is_lost = is_lost;
}

void scheduler_host_up(struct scheduler *scheduler, struct machine *machine,
                       const struct registration *registration, int64_t now_ms)
{
    note_change(scheduler, machine, now_ms);
    machine->up = true;
    machine->strays.count = 0;
    if (machine->only_observes != registration->only_observes)
        scheduler_save_host(scheduler, machine);
    machine->only_observes = registration->only_observes;
    set_lost(scheduler, machine, false);
    note_boot(scheduler, machine, registration->boot_id);
    note_sole_user(scheduler, machine, registration->sole_user);
    ARRAY_EACH (gpu, &machine->gpus)
        gpu->missed_at_ms = 0;
    machine->plan =
        floorplan_intern(&scheduler->fleet.floorplans, registration->cpus, registration->cpu_count);

    struct map reported = {0};
    for (size_t i = 0; i < registration->report_count; i++) {
        map_put(&reported, member_id_key(&registration->reports[i].id), machine);
        scheduler_report(scheduler, machine, &registration->reports[i], now_ms);
    }
    member_id_array ids = scheduler_members_on(machine);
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
    machine->strays.count = 0; /* it will say again */
}

void scheduler_note_clock_step(struct scheduler *scheduler, int64_t step_ms)
{
    ARRAY_EACH (machine, &scheduler->fleet.machines) {
        if (*machine)
            (*machine)->down_since_ms += step_ms;
    }
}

void scheduler_host_lost(struct scheduler *scheduler, struct machine *machine, int64_t now_ms)
{
    scheduler_host_down(scheduler, machine, now_ms);
    set_lost(scheduler, machine, true);
    member_id_array ids = scheduler_members_on(machine);
    ARRAY_EACH (id, &ids) {
        struct member_report end =
            member_report_end(*id, MEMBER_LOST, 0, "was lost when %s fell silent", machine->name);
        if (scheduler_live_member(scheduler, *id))
            transition_member_ended(scheduler, &end);
    }
    ARRAY_FREE(&ids);
}

void scheduler_host_forget(struct scheduler *scheduler, struct machine *machine, int64_t now_ms)
{
    scheduler_host_lost(scheduler, machine, now_ms);
    while (machine->drains.count)
        drains_remove(scheduler, machine, machine->drains.items);
    scheduler_save_host(scheduler, machine);
    fleet_forget(&scheduler->fleet, machine);
}
