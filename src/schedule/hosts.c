/* The scheduler's events that come from executors. A member's end is not stored until its whole
 * attempt is over: until then its executor keeps the report, and repeats it on each registration.
 */
#include "schedule/transition.h"

#include "base/text.h"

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
    return current ? &job->allocation.members.items[id.rank] : NULL;
}

struct member *scheduler_live_member(const struct scheduler *scheduler, struct member_id id)
{
    struct member *member = current_member(scheduler, id);
    return member && !member->ended ? member : NULL;
}

void scheduler_report(struct scheduler *scheduler, struct machine *machine,
                      const struct member_report *report, int64_t now_ms)
{
    struct member *member = current_member(scheduler, report->id);
    bool running = report->fate == MEMBER_RUNNING;
    if (!member || member->grant.machine != machine || (member->ended && running))
        emit(scheduler, running ? EFFECT_STOP : EFFECT_FORGET, report->id, machine, STOP_KILL);
    else if (!running && !member->ended)
        transition_member_ended(scheduler, report, now_ms);
}

/* Brings one live member into line with what its executor has just said, or left unsaid. */
static void reconcile(struct scheduler *scheduler, const struct job *job, struct member_id id,
                      bool reported, int64_t now_ms)
{
    const struct member *member = &job->allocation.members.items[id.rank];
    struct machine *machine = member->grant.machine;
    struct member_report end;
    if (reported) {
        if (job->state == JOB_STOPPING)
            emit(scheduler, EFFECT_STOP, id, machine, STOP_SIGNAL);
    } else if (strcmp(member->boot_id, machine->boot_id) != 0) {
        end = member_report_end(id, MEMBER_LOST, 0, "was lost when %s restarted", machine->name);
        transition_member_ended(scheduler, &end, now_ms);
    } else if (job->state == JOB_STOPPING) {
        end = member_report_end(id, MEMBER_LOST, 0, "never started");
        transition_member_ended(scheduler, &end, now_ms);
    } else {
        emit(scheduler, EFFECT_LAUNCH, id, machine, STOP_SIGNAL);
    }
}

void scheduler_host_up(struct scheduler *scheduler, struct machine *machine,
                       const struct registration *registration, int64_t now_ms)
{
    machine->up = true;
    free(machine->boot_id);
    machine->boot_id = text_copy(registration->boot_id);
    machine->cpus.count = 0;
    for (size_t i = 0; i < registration->cpu_count; i++)
        ARRAY_PUSH(&machine->cpus, registration->cpus[i]);
    scheduler->queue_is_stale = true;

    struct map reported = {0};
    for (size_t i = 0; i < registration->report_count; i++) {
        map_put(&reported, member_id_key(&registration->reports[i].id), machine);
        scheduler_report(scheduler, machine, &registration->reports[i], now_ms);
    }
    LIST_EACH (struct job, job, &scheduler->active, ticket.link) {
        ARRAY_EACH (member, &job->allocation.members) {
            struct member_id id = {job->id, job->attempt, member - job->allocation.members.items};
            if (member->grant.machine == machine && !member->ended)
                reconcile(scheduler, job, id, map_get(&reported, member_id_key(&id)), now_ms);
        }
    }
    map_free(&reported);
}

void scheduler_host_down(struct machine *machine, int64_t now_ms)
{
    machine->up = false;
    machine->down_since_ms = now_ms;
}
