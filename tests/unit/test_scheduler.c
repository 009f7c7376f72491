#include "schedule_rig.h"

RIG_TEST(capacity_is_freed_on_disk_before_it_is_taken_again)
{
    assert_string_equal(rig_submit(rig, "'cpus': 4"), "1 waiting, 1 running, launch 1.1.0 on a");
    assert_string_equal(rig_submit(rig, "'cpus': 1"), "2 waiting");
    assert_contains(rig_why(rig, 2),
                    "needs 1 cpu; 1 host is short of cpus; the nearest, a, has 0 of 4 cpus free");
    assert_string_equal(rig_exit(rig, "a", ID(1, 1, 0), 0),
                        "1 done, forget 1.1.0 on a, 2 running, launch 2.1.0 on a");
}

RIG_TEST(priority_goes_before_arrival)
{
    rig_submit(rig, "'cpus': 4, 'preemptible': false");
    rig_submit(rig, "'cpus': 4, 'priority': 'low'");
    rig_submit(rig, "'cpus': 4");
    rig_submit(rig, "'cpus': 4, 'priority': 5");
    rig_submit(rig, "'cpus': 4, 'priority': 5");
    assert_contains(rig_exit(rig, "a", ID(1, 1, 0), 0), "4 running");
    assert_contains(rig_exit(rig, "a", ID(4, 1, 0), 0), "5 running");
    assert_contains(rig_exit(rig, "a", ID(5, 1, 0), 0), "3 running");
}

RIG_TEST(what_could_never_fit_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {"'cpus': 5", "has 4 cpus"},
        {"'mem': '17GiB'", "has 16GiB mem"},
        {"'gpus': 3", "has 2 gpus"},
        {"'gpu_mem': '81GiB'", "of at most 80GiB"},
        {"'members': 3, 'gpus': 1", "there is room for 2"},
        {"'resreq': 'maxmem > 1T'", "has maxmem = 16GiB"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_contains(rig_submit(rig, cases[i][0]), "refused");
        assert_contains(rig_why(rig, (int64_t)i + 1), cases[i][1]);
    }
}

RIG_TEST(a_dynamic_value_is_waited_for_and_order_chooses_the_host)
{
    rig_register(rig, "b", "boot1", NULL, 0);
    assert_string_equal(rig_submit(rig, "'resreq': 'select(r15s < 2) order(r15s)'"), "1 waiting");
    rig_set(rig, "a", NULL, "r15s", value_number(1.5));
    rig_set(rig, "b", NULL, "r15s", value_number(0.5));
    assert_string_equal(rig_pass(rig, 1000), "1 running, launch 1.1.0 on b");
}

RIG_TEST(fractions_and_slices_share_a_gpu_by_bytes)
{
    assert_contains(rig_submit(rig, "'cpus': 0.1, 'gpus': 1"), "running");
    assert_contains(rig_submit(rig, "'cpus': 0.1, 'gpus': 0.5"), "running");
    assert_contains(rig_submit(rig, "'cpus': 0.1, 'gpu_mem': '30GiB'"), "running");
    assert_string_equal(rig_submit(rig, "'cpus': 0.1, 'gpu_mem': '11GiB'"), "4 waiting");
    assert_contains(rig_submit(rig, "'cpus': 0.1, 'gpu_mem': '10GiB'"), "running");
    assert_int_equal(machine_gpu(rig_machine(rig, "a"), 1)->used[TENSE_PRESENT].milli, 1000);
}

RIG_TEST(a_broken_or_foreign_gpu_is_not_given_out)
{
    rig_set(rig, "a", "gpu0", "gpu_healthy", value_boolean(false));
    rig_set(rig, "a", "gpu1", "gpu_processes", value_number(1));
    assert_string_equal(rig_submit(rig, "'gpus': 1"), "1 waiting");
    assert_contains(rig_why(rig, 1), "room on 0 of 2 gpus, 1 unhealthy, 1 in use outside tutti");
    rig_set(rig, "a", "gpu1", "gpu_processes", value_number(0));
    assert_contains(rig_pass(rig, 1000), "1 running");
    assert_int_equal(machine_gpu(rig_machine(rig, "a"), 1)->used[TENSE_PRESENT].milli, 1000);
}

RIG_TEST(a_gang_starts_whole_and_stops_when_a_rank_fails)
{
    rig_register(rig, "b", "boot1", NULL, 0);
    rig_submit(rig, "'gpus': 1");
    assert_string_equal(rig_submit(rig, "'members': 2, 'gpus': 2"), "2 waiting");
    assert_contains(rig_exit(rig, "a", ID(1, 1, 0), 0),
                    "2 running, launch 2.1.0 on a, launch 2.1.1 on b");
    assert_string_equal(rig_exit(rig, "b", ID(2, 1, 1), 3), "2 stopping, stop 2.1.0 on a");
    assert_string_equal(rig_exit(rig, "a", ID(2, 1, 0), 143),
                        "2 failed, forget 2.1.0 on a, forget 2.1.1 on b");
    assert_string_equal(rig_why(rig, 2), "rank 1 exited with status 3");
    assert_int_equal(scheduler_find(&rig->scheduler, 2)->exit_code, 3);
}

RIG_TEST(a_wait_limit_refuses_on_time)
{
    rig_submit(rig, "'cpus': 4");
    rig_pass(rig, 0);
    assert_string_equal(rig_submit(rig, "'wait_limit': '0s'"), "2 waiting, 2 refused");
    rig_submit(rig, "'wait_limit': '300ms'");
    assert_int_equal(rig->scheduler.wakes_at_ms, rig->now_ms + 300);
    assert_string_equal(rig_pass(rig, 299), "");
    assert_string_equal(rig_pass(rig, 1), "3 refused");
    assert_contains(rig_why(rig, 3), "wait limit of 300ms");
}

RIG_TEST(a_launch_that_never_arrived_is_repeated_only_within_one_boot)
{
    rig_submit(rig, "");
    rig_submit(rig, "'requeue': false");
    struct member_report running = {ID(2, 1, 0)};
    assert_string_equal(rig_register(rig, "a", "boot1", &running, 1), "launch 1.1.0 on a");
    assert_string_equal(
        rig_register(rig, "a", "boot2", NULL, 0),
        "1 waiting, forget 1.1.0 on a, 2 failed, forget 2.1.0 on a, 1 running, launch 1.2.0 on a");
}

RIG_TEST(a_silent_hosts_work_moves_and_its_stale_attempt_is_killed)
{
    rig_register(rig, "b", "boot1", NULL, 0);
    rig_submit(rig, "");
    scheduler_host_down(&rig->scheduler, rig_machine(rig, "a"), rig->now_ms);
    assert_string_equal(rig_pass(rig, GOVERNANCE_LOST_AFTER_MS - 1), "");
    assert_contains(rig_pass(rig, 1), "launch 1.2.0 on b");
    struct member_report stale = {ID(1, 1, 0)};
    assert_string_equal(rig_register(rig, "a", "boot1", &stale, 1), "kill 1.1.0 on a");
    assert_string_equal(rig_exit(rig, "a", ID(1, 1, 0), 137), "forget 1.1.0 on a");
    assert_string_equal(rig_exit(rig, "a", ID(1, 2, 0), 1), "forget 1.2.0 on a");
    assert_int_equal(scheduler_find(&rig->scheduler, 1)->state, JOB_RUNNING);
}

RIG_TEST(a_job_remembers_where_its_newest_attempts_ran)
{
    rig_register(rig, "b", "boot1", NULL, 0);
    rig_submit(rig, "'members': 3, 'gpus': 1");
    const struct job *job = scheduler_find(&rig->scheduler, 1);
    while (job->attempt < ATTEMPTS_MOST + 2) {
        for (int64_t attempt = job->attempt, rank = 0; rank < 3; rank++) {
            struct member_report end =
                member_report_end(ID(1, attempt, rank), MEMBER_LOST, 0, "fell");
            scheduler_report(&rig->scheduler, rig_machine(rig, rank < 2 ? "a" : "b"), &end,
                             rig->now_ms);
        }
        rig_step(rig);
    }
    struct buffer record = {0};
    struct job *read = job_create();
    job_encode_outcome(job, &record);
    assert_true(job_decode_outcome(read, buffer_slice(&record), &rig->scheduler.fleet, 0,
                                   &(struct error){0}));
    assert_null(job_host_of(read, 1, 0));
    assert_string_equal(job_host_of(read, 2, 1), "a");
    assert_string_equal(job_host_of(read, 2, 2), "b");
    assert_null(job_host_of(read, 2, 3));
    assert_string_equal(job_host_of(read, job->attempt, 2), "b");
    assert_null(job_host_of(read, job->attempt + 1, 0));
    assert_string_equal(read->requeued.all.items[0].reason, "rank 0 fell");
    job_destroy(read);
    buffer_free(&record);
}

RIG_TEST(a_wait_limit_that_passed_with_no_tick_still_holds)
{
    rig_submit(rig, "'cpus': 4");
    rig_submit(rig, "'wait_limit': '1s'");
    rig->now_ms += 5000;
    assert_string_equal(rig_exit(rig, "a", ID(1, 1, 0), 0), "1 done, forget 1.1.0 on a, 2 refused");
    assert_string_equal(rig_why(rig, 2), "passed its wait limit of 1s before it could be started");
}

RIG_TEST(what_came_while_the_host_was_away_is_judged_when_it_returns)
{
    scheduler_host_down(&rig->scheduler, rig_machine(rig, "a"), rig->now_ms);
    assert_string_equal(rig_submit(rig, "'cpus': 5"), "1 waiting");
    assert_string_equal(rig_pass(rig, 1000), "");
    rig_register(rig, "a", "boot1", NULL, 0);
    assert_string_equal(rig_pass(rig, 1000), "1 refused");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_HOST(capacity_is_freed_on_disk_before_it_is_taken_again),
        WITH_HOST(priority_goes_before_arrival),
        WITH_HOST(what_could_never_fit_is_refused_with_its_cause),
        WITH_HOST(a_dynamic_value_is_waited_for_and_order_chooses_the_host),
        WITH_HOST(fractions_and_slices_share_a_gpu_by_bytes),
        WITH_HOST(a_broken_or_foreign_gpu_is_not_given_out),
        WITH_HOST(a_gang_starts_whole_and_stops_when_a_rank_fails),
        WITH_HOST(a_wait_limit_refuses_on_time),
        WITH_HOST(a_job_remembers_where_its_newest_attempts_ran),
        WITH_HOST(a_wait_limit_that_passed_with_no_tick_still_holds),
        WITH_HOST(what_came_while_the_host_was_away_is_judged_when_it_returns),
        WITH_HOST(a_launch_that_never_arrived_is_repeated_only_within_one_boot),
        WITH_HOST(a_silent_hosts_work_moves_and_its_stale_attempt_is_killed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
