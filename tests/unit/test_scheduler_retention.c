/* Forgetting jobs that have ended. */
#include "schedule_rig.h"

#define MINUTE_MS 60000

static void note(void *context, const struct scheduler *scheduler, int64_t first, int64_t count)
{
    struct buffer *trace = context;
    assert_non_null(scheduler_find(scheduler, first + count - 1));
    buffer_printf(trace, "%s%" PRId64 "+%" PRId64, trace->size ? " " : "", first, count);
}

/* Returns the runs of ids that are forgotten after so long. */
static const char *sweep(struct rig *rig, int64_t ms)
{
    rig_pass(rig, ms);
    rig->trace.size = 0;
    rig->scheduler.retention.told_until_ms = rig->now_ms;
    retention_sweep(&rig->scheduler, rig->now_ms, note, &rig->trace);
    return buffer_text(&rig->trace);
}

static void submit(struct rig *rig, int64_t array_id, int64_t after)
{
    struct job *job = job_create();
    job->request.name = text_copy("x");
    job->request.cpu_milli = 1;
    job->submission_key = text_format("key%" PRId64, scheduler_last_id(&rig->scheduler) + 1);
    job->after.array_id = array_id;
    if (after)
        ARRAY_PUSH(&job->after.targets, (struct after_target){after});
    assert_true(scheduler_submit(&rig->scheduler, job, rig->now_ms, &(struct error){0}));
    rig_step(rig);
}

RIG_TEST(the_oldest_ends_go_first_and_none_within_a_minute)
{
    rig->governance.keep_jobs = 1;
    for (int i = 0; i < 4; i++)
        submit(rig, 0, 0);
    const int64_t ends[] = {4, 1, 3};
    for (size_t i = 0; i < COUNT_OF(ends); i++, rig->now_ms++)
        rig_exit(rig, "a", ID(ends[i], 1, 0), 0);
    assert_string_equal(sweep(rig, MINUTE_MS - 100), "");
    assert_string_equal(sweep(rig, 100), "4+1 1+1");
    assert_int_equal(rig->scheduler.jobs.count, 2);
    assert_null(map_get(&rig->scheduler.jobs_by_key, SLICE("key4")));
    assert_ptr_equal(map_get(&rig->scheduler.jobs_by_key, SLICE("key3")),
                     scheduler_find(&rig->scheduler, 3));
    assert_string_equal(sweep(rig, GOVERNANCE_KEEP_FOR_MS), "3+1");
    assert_string_equal(rig_submit(rig, ""), "5 waiting, 5 running, launch 5.1.0 on a");
}

RIG_TEST(an_array_is_forgotten_whole)
{
    rig->governance.keep_for_ms = 1000;
    submit(rig, 1, 0);
    rig_exit(rig, "a", ID(1, 1, 0), 1);
    submit(rig, 1, 0);
    assert_string_equal(sweep(rig, MINUTE_MS), "");
    rig_exit(rig, "a", ID(2, 1, 0), 0);
    assert_string_equal(sweep(rig, 900), "");
    assert_string_equal(sweep(rig, 100), "1+2");
    assert_null(after_find_array(&rig->scheduler, 1));
}

RIG_TEST(a_follower_may_be_forgotten_before_what_it_came_after)
{
    rig->governance.keep_for_ms = 1000;
    submit(rig, 0, 0);
    submit(rig, 0, 1);
    submit(rig, 0, 1);
    scheduler_cancel(&rig->scheduler, scheduler_find(&rig->scheduler, 2), STOP_SIGNAL, rig->now_ms);
    assert_string_equal(sweep(rig, 1000), "2+1");
    assert_contains(rig_exit(rig, "a", ID(1, 1, 0), 0), "3 running");
    assert_string_equal(sweep(rig, 1000), "1+1");
}

RIG_TEST(the_table_stays_small_and_whole_under_a_stream_of_jobs)
{
    rig->governance.keep_for_ms = 1000;
    for (int64_t id = 1; id <= 2000; id++) {
        submit(rig, 0, 0);
        if (id % 100)
            rig_exit(rig, "a", ID(id, 1, 0), 0);
        sweep(rig, 100);
    }
    for (int64_t id = 0; id <= 2001; id++)
        assert_int_equal(!!scheduler_find(&rig->scheduler, id),
                         id >= 1 && id <= 2000 && (id % 100 == 0 || id > 1991));
    assert_true(rig->scheduler.jobs.capacity + rig->scheduler.jobs.skipped < 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_HOST(the_oldest_ends_go_first_and_none_within_a_minute),
        WITH_HOST(an_array_is_forgotten_whole),
        WITH_HOST(a_follower_may_be_forgotten_before_what_it_came_after),
        WITH_HOST(the_table_stays_small_and_whole_under_a_stream_of_jobs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
