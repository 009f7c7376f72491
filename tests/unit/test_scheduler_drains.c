/* Hosts and GPUs that are out of use, or only fit for some work. */
#include "schedule_rig.h"

#include "schedule/drains.h"

static const char *value_of(struct rig *rig, const char *name, const char *resource)
{
    struct entity entity;
    assert_true(ontology_find(rig->ontology, strchr(name, '/') ? ENTITY_DEVICE : ENTITY_HOST,
                              slice_of(name), &entity));
    struct value value = ontology_get(rig->ontology, entity, schema_builtin(rig->schema, resource));
    return value.type == VALUE_STRING ? value.string : "";
}

static const char *drain(struct rig *rig, int32_t gpu, int64_t deadline_ms)
{
    scheduler_drain(&rig->scheduler, rig_machine(rig, "a"), gpu, "repairs", deadline_ms,
                    rig->now_ms);
    return rig_step(rig);
}

static const char *undrain(struct rig *rig, int32_t gpu)
{
    scheduler_undrain(&rig->scheduler, rig_machine(rig, "a"), gpu, rig->now_ms);
    return rig_step(rig);
}

/* A new broker, with only what is stored of that host. No job may have been submitted. */
static void restart(struct rig *rig, const char *name)
{
    struct buffer record = {0};
    bool is_stored = scheduler_encode_host(rig_machine(rig, name), &record);
    scheduler_free(&rig->scheduler);
    ontology_destroy(rig->ontology);
    rig->ontology = ontology_create(rig->schema);
    scheduler_init(&rig->scheduler, rig->ontology, &rig->governance);
    assert_true(!is_stored || scheduler_restore_host(&rig->scheduler, slice_of(name),
                                                     buffer_slice(&record), rig->now_ms));
    buffer_free(&record);
}

static void add_rule(struct rig *rig, struct health_rule rule, const char *select)
{
    rule.select = resreq_compile(slice_of(select), rig->ontology, &(size_t){0}, &(struct error){0});
    ARRAY_PUSH(&rig->governance.health_rules, rule);
    scheduler_govern(&rig->scheduler, &rig->governance, rig->now_ms);
}

static void report_xid(struct rig *rig, const char *fault)
{
    rig_set(rig, "a", "gpu0", "gpu_fault", value_string(fault));
    rig_set(rig, "a", "gpu0", "gpu_fatal_xid", fault ? value_number(79) : value_unknown());
    rig_set(rig, "a", "gpu0", "gpu_healthy", value_boolean(!fault));
}

RIG_TEST(a_drained_host_finishes_its_work_and_takes_no_more)
{
    rig_submit(rig, "");
    assert_string_equal(drain(rig, DRAIN_WHOLE_HOST, INT64_MAX), "");
    assert_string_equal(value_of(rig, "a", "host_state"), "draining");
    assert_string_equal(rig_submit(rig, "'priority': 10, 'cpus': 4"), "2 waiting");
    assert_contains(rig_why(rig, 2), "1 host is drained; the nearest, a, is drained (repairs)");
    assert_string_equal(rig_exit(rig, "a", ID(1, 1, 0), 0), "1 done, forget 1.1.0 on a");
    assert_string_equal(value_of(rig, "a", "host_state"), "drained");
    assert_string_equal(undrain(rig, DRAIN_WHOLE_HOST), "2 running, launch 2.1.0 on a");
    assert_string_equal(value_of(rig, "a", "drain_reason"), "");
}

RIG_TEST(a_deadline_stops_only_the_work_on_the_drained_gpu)
{
    rig_submit(rig, "'gpus': 1");
    drain(rig, 0, rig->now_ms + 5000);
    assert_string_equal(rig_submit(rig, "'gpus': 1"), "2 waiting, 2 running, launch 2.1.0 on a");
    assert_string_equal(rig_pass(rig, 4999), "");
    assert_int_equal(rig->scheduler.wakes_at_ms, rig->now_ms + 1);
    assert_string_equal(rig_pass(rig, 1), "1 stopping, stop 1.1.0 on a");
    assert_string_equal(rig_exit(rig, "a", ID(1, 1, 0), 143), "1 waiting, forget 1.1.0 on a");
    assert_contains(rig_why(rig, 1), "has room on 0 of 2 gpus, 1 drained");
    assert_contains(rig_why(rig, 1), "was stopped when gpu0 of a was drained (repairs)");
    assert_string_equal(value_of(rig, "a/gpu0", "device_state"), "drained");
    assert_string_equal(value_of(rig, "a", "host_state"), "up");
}

RIG_TEST(what_needs_a_host_that_is_away_is_not_refused_until_it_is_lost)
{
    restart(rig, "a");
    rig_register(rig, "b", "boot1", NULL, 0);
    assert_string_equal(value_of(rig, "a", "host_state"), "down");
    assert_string_equal(rig_submit(rig, "'cpus': 8"), "1 waiting");
    assert_string_equal(rig_pass(rig, GOVERNANCE_LOST_AFTER_MS), "1 refused");
}

RIG_TEST(what_may_need_a_drained_host_waits_until_that_is_forgotten)
{
    drain(rig, DRAIN_WHOLE_HOST, INT64_MAX);
    restart(rig, "a");
    rig_register(rig, "b", "boot1", NULL, 0);
    rig_pass(rig, GOVERNANCE_LOST_AFTER_MS);
    assert_string_equal(value_of(rig, "a", "host_state"), "lost");
    assert_string_equal(rig_submit(rig, "'cpus': 8"), "1 waiting");
    scheduler_host_forget(&rig->scheduler, rig_machine(rig, "a"), rig->now_ms);
    assert_false(scheduler_encode_host(rig_machine(rig, "a"), &rig->trace));
    assert_string_equal(rig_submit(rig, "'cpus': 8"), "2 refused");
}

RIG_TEST(a_forgotten_host_gives_up_its_work_and_may_join_again)
{
    rig_submit(rig, "'gpus': 2");
    scheduler_host_forget(&rig->scheduler, rig_machine(rig, "a"), rig->now_ms);
    assert_string_equal(rig_step(rig), "1 waiting, forget 1.1.0 on a");
    assert_false(assets_present(&rig->scheduler.fleet.pools->nominal));
    assert_contains(rig_why(rig, 1), "no host has joined");
    assert_string_equal(rig_register(rig, "a", "boot1", NULL, 0), "1 running, launch 1.2.0 on a");
}

RIG_TEST(a_lost_host_that_returns_takes_no_work_until_its_stale_members_have_gone)
{
    rig_submit(rig, "'gpus': 2");
    scheduler_host_lost(&rig->scheduler, rig_machine(rig, "a"), rig->now_ms);
    rig_step(rig);
    struct member_report stale = {ID(1, 1, 0)};
    assert_string_equal(rig_register(rig, "a", "boot1", &stale, 1), "kill 1.1.0 on a");
    assert_string_equal(value_of(rig, "a", "host_state"), "draining");
    assert_contains(rig_exit(rig, "a", ID(1, 1, 0), 137), "launch 1.2.0 on a");
}

RIG_TEST(a_rule_acts_once_it_has_held_and_lets_go_only_after_a_calm)
{
    add_rule(rig, (struct health_rule){"hot", NULL, true, 2000, 10000, 0}, "gpu_temperature > 90");
    rig_submit(rig, "'gpus': 2");
    const double degrees[] = {95, 80, 95, 95};
    for (size_t i = 0; i < COUNT_OF(degrees); i++) {
        rig_set(rig, "a", "gpu1", "gpu_temperature", value_number(degrees[i]));
        assert_string_equal(rig_pass(rig, 1000), "");
    }
    assert_string_equal(rig_pass(rig, 1000), "1 stopping, stop 1.1.0 on a");
    rig_exit(rig, "a", ID(1, 1, 0), 143);
    assert_string_equal(value_of(rig, "a/gpu1", "drain_reason"), "hot");
    for (int i = 0; i < 9; i++) {
        rig_set(rig, "a", "gpu1", "gpu_temperature", value_number(i % 2 ? 95 : 80));
        assert_string_equal(rig_pass(rig, 9000), "");
    }
    assert_string_equal(rig_pass(rig, 9999), "");
    assert_string_equal(rig_pass(rig, 1), "1 running, launch 1.2.0 on a");
}

RIG_TEST(only_a_true_rule_drains_and_only_while_it_is_configured)
{
    add_rule(rig, (struct health_rule){"full", .deadline_ms = INT64_MAX}, "!(tmp > 100)");
    assert_string_equal(value_of(rig, "a", "host_state"), "up");
    rig_set(rig, "a", NULL, "tmp", value_number(5));
    assert_string_equal(rig_submit(rig, ""), "1 waiting");
    assert_string_equal(undrain(rig, DRAIN_WHOLE_HOST), "");
    resreq_destroy(rig->governance.health_rules.items[--rig->governance.health_rules.count].select);
    scheduler_govern(&rig->scheduler, &rig->governance, rig->now_ms);
    assert_string_equal(rig_step(rig), "1 running, launch 1.1.0 on a");
}

RIG_TEST(a_fatal_xid_outlasts_agent_and_broker_but_not_a_reboot)
{
    report_xid(rig, "Xid 79");
    rig_step(rig);
    restart(rig, "a");
    report_xid(rig, NULL);
    rig_register(rig, "a", "boot1", NULL, 0);
    assert_string_equal(value_of(rig, "a/gpu0", "device_state"), "failed");
    assert_string_equal(value_of(rig, "a/gpu0", "drain_reason"), "Xid 79");
    assert_string_equal(rig_submit(rig, "'gpus': 2"), "1 waiting");
    assert_string_equal(rig_register(rig, "a", "boot2", NULL, 0), "1 running, launch 1.1.0 on a");
}

RIG_TEST(an_undrained_fault_is_overlooked_until_the_next)
{
    report_xid(rig, "Xid 79");
    assert_string_equal(rig_submit(rig, "'gpus': 2"), "1 waiting");
    assert_string_equal(undrain(rig, 0), "1 running, launch 1.1.0 on a");
    report_xid(rig, "Xid 79");
    assert_string_equal(rig_pass(rig, 1000), "");
    report_xid(rig, "Xid 48");
    assert_string_equal(rig_pass(rig, 1000), "1 stopping, stop 1.1.0 on a");
    assert_string_equal(rig_why(rig, 1), "was lost when gpu0 of a failed (Xid 48)");
}

RIG_TEST(a_gpu_that_stays_missing_takes_its_job_with_it)
{
    rig_submit(rig, "'gpus': 2");
    rig_set(rig, "a", "gpu1", "gpu_mem_total", value_unknown());
    assert_string_equal(rig_step(rig), "");
    assert_string_equal(rig_pass(rig, 59999), "");
    assert_string_equal(rig_pass(rig, 1), "1 stopping, stop 1.1.0 on a");
    assert_string_equal(rig_exit(rig, "a", ID(1, 1, 0), 143), "1 waiting, forget 1.1.0 on a");
    rig_set(rig, "a", "gpu1", "gpu_mem_total", value_number(81920));
    assert_string_equal(rig_pass(rig, 1000), "1 running, launch 1.2.0 on a");
}

RIG_TEST(a_process_that_outstays_our_work_makes_its_gpu_foreign)
{
    rig_submit(rig, "'gpus': 2");
    rig_set(rig, "a", "gpu1", "gpu_processes", value_number(1));
    scheduler_govern(&rig->scheduler, &rig->governance, rig->now_ms);
    rig_pass(rig, 1000);
    assert_false(rig_machine(rig, "a")->gpus.items[1].is_foreign);
    rig_exit(rig, "a", ID(1, 1, 0), 0);
    rig_pass(rig, 3000);
    assert_string_equal(rig_submit(rig, "'gpus': 2"), "2 waiting");
    assert_contains(rig_why(rig, 2), "1 in use outside tutti");
}

RIG_TEST(a_failed_hook_drains_its_host_and_the_job_moves)
{
    rig_submit(rig, "");
    rig_register(rig, "b", "boot1", NULL, 0);
    struct member_report end = member_report_end(ID(1, 1, 0), MEMBER_LOST, 0, "failed its prolog");
    end.blames_host = true;
    scheduler_report(&rig->scheduler, rig_machine(rig, "a"), &end, rig->now_ms);
    assert_contains(rig_step(rig), "launch 1.2.0 on b");
    assert_string_equal(value_of(rig, "a", "host_state"), "drained");
    assert_string_equal(value_of(rig, "a", "drain_reason"), "job 1 failed its prolog");
}

RIG_TEST(an_observed_host_keeps_what_runs_there_and_adds_nothing)
{
    rig_submit(rig, "");
    rig_submit(rig, "");
    rig->only_observes = true;
    struct member_report running = {ID(1, 1, 0)};
    assert_string_equal(rig_register(rig, "a", "boot1", &running, 1),
                        "2 waiting, forget 2.1.0 on a");
    rig_exit(rig, "a", ID(1, 1, 0), 0);
    assert_false(assets_present(&rig->scheduler.fleet.pools->nominal));
    assert_string_equal(value_of(rig, "a", "host_state"), "observing");
    assert_string_equal(rig_submit(rig, ""), "3 refused");
    assert_contains(rig_why(rig, 3), "1 host is only observed");
    rig->only_observes = false;
    assert_string_equal(rig_register(rig, "a", "boot1", NULL, 0), "2 running, launch 2.2.0 on a");
}

RIG_TEST(an_agent_without_root_gets_only_its_own_users_jobs)
{
    rig_submit(rig, "'cpus': 4");
    rig->user = "ann";
    rig_submit(rig, "");
    rig->user = rig->sole_user = "bob";
    rig_submit(rig, "");
    assert_string_equal(rig_register(rig, "b", "boot1", NULL, 0), "3 running, launch 3.1.0 on b");
    assert_contains(rig_why(rig, 2), "1 host is only for another user's jobs");
}

RIG_TEST(a_host_that_is_low_on_memory_takes_only_what_reserves_some)
{
    rig_set(rig, "a", NULL, "mem_boundary", value_string("critical"));
    assert_string_equal(rig_submit(rig, ""), "1 waiting");
    assert_contains(rig_why(rig, 1), "low on free memory");
    assert_contains(rig_submit(rig, "'mem': '1GiB'"), "2 running");
    rig_set(rig, "a", NULL, "mem_boundary", value_string("severe"));
    assert_contains(rig_pass(rig, 1000), "1 running");
}

RIG_TEST(an_image_or_a_conda_environment_needs_a_host_that_can_run_it)
{
    rig_set(rig, "b", NULL, "container_runtime", value_string("podman"));
    rig_register(rig, "b", "boot1", NULL, 0);
    assert_contains(rig_submit(rig, "'image': 'debian'"), "launch 1.1.0 on b");
    assert_string_equal(rig_submit(rig, "'conda': 'torch'"), "2 refused");
    assert_contains(rig_why(rig, 2), "2 hosts are without conda");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_HOST(a_drained_host_finishes_its_work_and_takes_no_more),
        WITH_HOST(a_deadline_stops_only_the_work_on_the_drained_gpu),
        WITH_HOST(what_needs_a_host_that_is_away_is_not_refused_until_it_is_lost),
        WITH_HOST(what_may_need_a_drained_host_waits_until_that_is_forgotten),
        WITH_HOST(a_forgotten_host_gives_up_its_work_and_may_join_again),
        WITH_HOST(a_lost_host_that_returns_takes_no_work_until_its_stale_members_have_gone),
        WITH_HOST(a_rule_acts_once_it_has_held_and_lets_go_only_after_a_calm),
        WITH_HOST(only_a_true_rule_drains_and_only_while_it_is_configured),
        WITH_HOST(a_fatal_xid_outlasts_agent_and_broker_but_not_a_reboot),
        WITH_HOST(an_undrained_fault_is_overlooked_until_the_next),
        WITH_HOST(a_gpu_that_stays_missing_takes_its_job_with_it),
        WITH_HOST(a_process_that_outstays_our_work_makes_its_gpu_foreign),
        WITH_HOST(a_failed_hook_drains_its_host_and_the_job_moves),
        WITH_HOST(an_observed_host_keeps_what_runs_there_and_adds_nothing),
        WITH_HOST(an_agent_without_root_gets_only_its_own_users_jobs),
        WITH_HOST(a_host_that_is_low_on_memory_takes_only_what_reserves_some),
        WITH_HOST(an_image_or_a_conda_environment_needs_a_host_that_can_run_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
