/* Random events, with two checks: the records written so far rebuild without anything held twice
 * after every single one of them, and after each event that rebuild equals the live state. */
#include "schedule_rig.h"

#include "schedule/swap.h"

enum {
    SEEDS = 15,
    EVENTS = 160,
};

static const char *const hosts[] = {"a", "b", "c"};

struct world {
    struct rig rig;
    struct buffer submissions[EVENTS + 1]; /* by id */
    struct buffer outcomes[EVENTS + 1];
    uint32_t random;
    int64_t returns; /* from being swapped out */
};

static size_t pick(struct world *world, size_t count)
{
    world->random = world->random * 1664525 + 1013904223;
    return (world->random >> 8) % count;
}

static void rebuild(struct world *world, struct scheduler *copy)
{
    scheduler_init(copy, world->rig.ontology, &world->rig.governance);
    for (int64_t id = 1; id <= EVENTS && world->outcomes[id].size; id++) {
        struct error error;
        struct job *job = job_create();
        job->id = id;
        if (!job_decode_submission(job, buffer_slice(&world->submissions[id]), &error) ||
            !job_decode_outcome(job, buffer_slice(&world->outcomes[id]), &copy->fleet, 0, &error))
            fail_msg("job %" PRId64 ": %s", id, error.message);
        assert_true(scheduler_restore(copy, job, 0));
    }
    ARRAY_EACH (machine, &copy->fleet.machines) {
        if (*machine) {
            assert_in_range((*machine)->used[TENSE_PRESENT].of[ASSET_CPU], 0, 4000);
            assert_in_range((*machine)->used[TENSE_PRESENT].of[ASSET_MEM], 0, INT64_C(16) << 30);
        }
    }
}

static void store(struct rig *rig, const struct effect *effect)
{
    struct world *world = CONTAINER_OF(rig, struct world, rig);
    const struct job *job = scheduler_find(&rig->scheduler, effect->member.job);
    if (effect->type == EFFECT_SUBMITTED)
        job_encode_submission(job, &world->submissions[job->id]);
    world->returns += effect->type == EFFECT_SWAP && !swap_turn_is_out(effect->turn);
    if (effect->type != EFFECT_CHANGED)
        return;
    world->outcomes[job->id].size = 0;
    job_encode_outcome(job, &world->outcomes[job->id]);
    struct scheduler copy;
    rebuild(world, &copy);
    scheduler_free(&copy);
}

static char *summarise(struct scheduler *scheduler)
{
    struct buffer out = {0};
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        struct machine *machine = fleet_add(&scheduler->fleet, slice_of(hosts[i]), 0);
        buffer_printf(&out, "%s %" PRId64 " %" PRId64, hosts[i],
                      machine->used[TENSE_PRESENT].of[ASSET_CPU],
                      machine->used[TENSE_PRESENT].of[ASSET_MEM]);
        for (uint32_t index = 0; index < 6; index++)
            buffer_printf(&out, " %d/%" PRId64, machine_cpu_is_bound(machine, index),
                          machine_gpu(machine, index)->used[TENSE_PRESENT].milli);
        buffer_append_text(&out, "\n");
    }
    ARRAY_EACH (job, &scheduler->jobs) {
        struct buffer packed = {0};
        request_encode(&(*job)->request,
                       msgpack_field(job_describe(*job, NULL, &packed), "request"));
        msgpack_to_json(&out, buffer_slice(&packed));
        buffer_free(&packed);
    }
    return buffer_take(&out);
}

static void submit_any(struct world *world)
{
    static const char *const cpus[] = {"0.3", "1", "2", "1.5"};
    static const char *const more[] = {"'gpus': 1",     "'gpus': 0.3",      "'gpu_mem': '33GB'",
                                       "'mem': '7GB'",  "'requeue': false", "'wait_limit': '2s'",
                                       "'priority': -1"};
    char fields[200];
    if (pick(world, 3) == 0) {
        snprintf(fields, sizeof(fields),
                 "'cpus': %s, 'gpu_mem': '%zuGiB', 'priority': -2, " RIG_SWAPS,
                 cpus[pick(world, COUNT_OF(cpus))], 1 + pick(world, 7));
        rig_submit(&world->rig, fields);
        return;
    }
    const char *cpu = cpus[pick(world, COUNT_OF(cpus))];
    const char *extra = more[pick(world, COUNT_OF(more))];
    snprintf(fields, sizeof(fields), "'cpus': %s, %s, 'members': %zu", cpu, extra,
             1 + pick(world, 3));
    rig_submit(&world->rig, fields);
}

static void disturb_a_job(struct world *world)
{
    struct rig *rig = &world->rig;
    struct job *job = rig->scheduler.jobs.items[pick(world, rig->scheduler.jobs.count)];
    if (pick(world, 5) == 0) {
        scheduler_cancel(&rig->scheduler, job, STOP_SIGNAL, rig->now_ms);
        rig_step(rig);
    } else if (job->state == JOB_RUNNING && job->allocation.may_swap && pick(world, 8)) {
        if (allocation_is_going_out(&job->allocation))
            rig_finish_swap(rig, job->id);
        else if (job->allocation.swap.is_parked)
            swap_wake(&rig->scheduler, job, rig->now_ms);
        else
            swap_park(&rig->scheduler, job, rig->now_ms);
        rig_step(rig);
    } else if (job_is_active(job)) {
        size_t rank = pick(world, job->allocation.members.count);
        rig_exit(rig, job->allocation.members.items[rank]->grant.machine->name,
                 (struct member_id){job->id, job->attempt, (int64_t)rank}, pick(world, 4) == 0);
    }
}

static void play(struct world *world)
{
    struct rig *rig = &world->rig;
    const char *host = hosts[pick(world, COUNT_OF(hosts))];
    size_t kind = pick(world, 20);
    if (kind < 5 || rig->scheduler.jobs.count == 0)
        submit_any(world);
    else if (kind < 16)
        disturb_a_job(world);
    else if (kind < 18)
        rig_register(rig, host, pick(world, 2) ? "one boot" : "another", NULL, 0);
    else if (kind < 19)
        scheduler_host_down(&rig->scheduler, rig_machine(rig, host), rig->now_ms);
    else
        rig_pass(rig, pick(world, 2) ? 1000 : GOVERNANCE_LOST_AFTER_MS);
}

UNIT_TEST(the_store_always_rebuilds_the_live_state)
{
    int64_t requeues = 0, returns = 0;
    for (uint32_t seed = 1; seed <= SEEDS; seed++) {
        struct world world = {.random = seed};
        rig_open(&world.rig);
        world.rig.observe = store;
        for (size_t i = 0; i < COUNT_OF(hosts); i++) {
            rig_set(&world.rig, hosts[i], NULL, "gpu_swap", value_boolean(true));
            rig_register(&world.rig, hosts[i], "one boot", NULL, 0);
        }
        for (int event = 0; event < EVENTS; event++) {
            play(&world);
            struct scheduler copy;
            rebuild(&world, &copy);
            char *live = summarise(&world.rig.scheduler);
            char *rebuilt = summarise(&copy);
            assert_string_equal(live, rebuilt);
            free(live);
            free(rebuilt);
            scheduler_free(&copy);
        }
        ARRAY_EACH (job, &world.rig.scheduler.jobs)
            requeues += (*job)->attempt > 1;
        returns += world.returns;
        for (size_t id = 0; id <= EVENTS; id++) {
            buffer_free(&world.submissions[id]);
            buffer_free(&world.outcomes[id]);
        }
        rig_close(&world.rig);
    }
    assert_true(requeues > SEEDS && returns > 0); /* or the events are too tame to show anything */
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_store_always_rebuilds_the_live_state)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
