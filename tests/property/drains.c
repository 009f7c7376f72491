/* Drains of hosts and GPUs: making them, storing them, and what must hold of them. */
#include "reading.h"

#include "schedule/drains.h"

void drains_disturb(struct world *world)
{
    size_t index = (size_t)pick(world, (int)world->host_count);
    struct host *host = &world->hosts[index];
    struct machine *machine = site_machine(world, index);
    int gpu = host->gpus && chance(world, 50) ? pick(world, host->gpus) : DRAIN_WHOLE_HOST;
    bool was_drained = gpu < 0 ? host->is_drained : host->drained & BIT(gpu);
    bool drains = !was_drained || chance(world, 20);
    int64_t deadline_ms = chance(world, 50) ? NEVER : world->now_ms + ONE_OF(world, 0, 5000, 90000);
    if (gpu >= 0 && !drains && host->ever_broken & BIT(gpu))
        return; /* that would also overlook its fault */
    world_say(world, "gpu %d of h%zu is %s", gpu, index, drains ? "drained" : "undrained");
    if (gpu < 0)
        host->is_drained = drains;
    else
        host->drained ^= drains != was_drained ? BIT(gpu) : 0;
    host->ever_drained |= host->drained;
    host->deadlines_ms[gpu + 1] = drains ? deadline_ms : NEVER;
    if (drains)
        scheduler_drain(&world->scheduler, machine, gpu, "a test", deadline_ms, world->now_ms);
    else
        scheduler_undrain(&world->scheduler, machine, gpu, world->now_ms);
    world->totals->drains += drains;
}

void drains_store(struct world *world)
{
    for (struct machine *machine; (machine = scheduler_take_unsaved_host(&world->scheduler));) {
        struct buffer *record = &world->host_records[machine->name[1] - '0'];
        record->size = 0;
        scheduler_encode_host(machine, record);
    }
}

void drains_load(struct world *world, struct scheduler *scheduler)
{
    for (size_t index = 0; index < world->host_count; index++) {
        char name[] = {'h', (char)('0' + index), 0};
        struct slice record = buffer_slice(&world->host_records[index]);
        EXPECT(world,
               !record.size ||
                   scheduler_restore_host(scheduler, slice_of(name), record, world->now_ms),
               "%s cannot be restored", name);
    }
}

int64_t drains_deadline_of(const struct world *world, const struct grant *grant)
{
    const struct host *host = &world->hosts[grant->machine->name[1] - '0'];
    int64_t first_ms = host->is_drained ? host->deadlines_ms[0] : DRAINS_NONE;
    ARRAY_EACH (share, &grant->gpus) {
        int64_t at_ms = host->deadlines_ms[share->index + 1];
        if (host->drained & BIT(share->index) && (first_ms == DRAINS_NONE || at_ms < first_ms))
            first_ms = at_ms;
    }
    return first_ms;
}

static void add_receding(const struct world *world, const struct grant *grant, struct assets *sum)
{
    const struct host *host = &world->hosts[grant->machine->name[1] - '0'];
    bool is_closed = host->is_drained || host->has_strays;
    if (is_closed)
        assets_add(sum, &grant->amount, 1);
    ARRAY_EACH (share, &grant->gpus) {
        if (!is_closed && host->drained & ~host->broken & BIT(share->index))
            sum->of[ASSET_GPU] += share->milli;
    }
}

struct assets drains_receding(const struct world *world, uint32_t group, const struct view *view)
{
    struct assets sum = {0};
    JOB_EACH (job, world) {
        ARRAY_EACH (member, &job->allocation.members) {
            const struct grant *grant = &(*member)->grant;
            if (grant->is_in[TENSE_PRESENT] && grant->lot->group == group && grant->machine->up &&
                !reference_counts(view, *member))
                add_receding(world, grant, &sum);
        }
    }
    return sum;
}

static void check_job(struct world *world, const struct job *job, bool *is_busy)
{
    ARRAY_EACH (hold, &job->allocation.holds)
        EXPECT(world, drains_deadline_of(world, &(*hold)->grant) == DRAINS_NONE,
               "room that is drained is held for job %" PRId64, job->id);
    ARRAY_EACH (each, &job->allocation.members) {
        const struct member *member = *each;
        if (!job_is_active(job) || member->ended)
            continue;
        int64_t at_ms = drains_deadline_of(world, &member->grant);
        is_busy[member->grant.machine->name[1] - '0'] = true;
        EXPECT(world,
               job->state != JOB_RUNNING || member->is_shed || at_ms == DRAINS_NONE ||
                   at_ms > world->now_ms || world->scheduler.wakes_at_ms <= world->now_ms,
               "job %" PRId64 " runs past the deadline of a drain", job->id);
    }
}

void check_drains(struct world *world)
{
    bool is_busy[MOST_HOSTS] = {0};
    JOB_EACH (job, world)
        check_job(world, job, is_busy);
    for (size_t index = 0; index < world->host_count; index++) {
        const struct machine *machine = site_machine(world, index);
        struct value state =
            ontology_get(world->ontology, machine->entity, world->scheduler.fleet.ids.host_state);
        const char *expected = world->hosts[index].has_strays    ? "draining"
                               : !world->hosts[index].is_drained ? "up"
                               : is_busy[index]                  ? "draining"
                                                                 : "drained";
        EXPECT(world, !machine->up || !strcmp(state.string, expected),
               "h%zu is %s, but is said to be %s", index, expected, state.string);
        struct buffer record = {0};
        scheduler_encode_host(machine, &record);
        EXPECT(world, slice_equal(buffer_slice(&record), buffer_slice(&world->host_records[index])),
               "h%zu differs from its record", index);
        buffer_free(&record);
    }
}
