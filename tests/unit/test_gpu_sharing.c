/* What is decided about shared GPUs: who is swapped out, and who is stopped at a boundary. */
#include "schedule_rig.h"

#include "govern/boundary.h"
#include "place/mig.h"
#include "schedule/swap.h"

#define GIB(count) ((int64_t)(count) << 30)
#define URGENT "'gpus': 2, 'priority': 9"

static void start_swapper(struct rig *rig, const char *gpu_mem)
{
    char fields[200];
    snprintf(fields, sizeof(fields), "'gpu_mem': '%s', 'mem': '2GiB', " RIG_SWAPS, gpu_mem);
    rig_set(rig, "a", NULL, "gpu_swap", value_boolean(true));
    assert_string_equal(rig_submit(rig, fields), "1 waiting, 1 running, launch 1.1.0 on a");
}

static int64_t mem_in_use(struct rig *rig)
{
    return rig_machine(rig, "a")->used[TENSE_PRESENT].of[ASSET_MEM];
}

RIG_TEST(host_memory_is_held_while_it_is_out)
{
    start_swapper(rig, "10GiB");
    assert_non_null(strstr(rig_submit(rig, URGENT), "swap 1.1.0 on a"));
    assert_non_null(strstr(rig_finish_swap(rig, 1), "launch 2.1.0 on a"));
    assert_int_equal(mem_in_use(rig), GIB(12));
    assert_string_equal(rig_submit(rig, "'mem': '5GiB'"), "3 waiting");
    const char *trace = rig_exit(rig, "a", ID(2, 1, 0), 0);
    assert_non_null(strstr(trace, "swap 1.1.0 on a"));
    assert_non_null(strstr(rig_pass(rig, 1000), "launch 3.1.0 on a"));
    assert_int_equal(mem_in_use(rig), GIB(7));
}

RIG_TEST(one_too_large_for_the_host_is_stopped)
{
    start_swapper(rig, "15GiB");
    assert_non_null(strstr(rig_submit(rig, URGENT), "stop 1.1.0 on a"));
}

RIG_TEST(it_leaves_the_memory_that_its_evictor_needs)
{
    start_swapper(rig, "10GiB");
    assert_non_null(strstr(rig_submit(rig, URGENT ", 'mem': '5GiB'"), "stop 1.1.0 on a"));
}

RIG_TEST(one_that_is_out_can_be_evicted_for_its_memory)
{
    start_swapper(rig, "10GiB");
    assert_true(swap_park(&rig->scheduler, scheduler_find(&rig->scheduler, 1), rig->now_ms));
    rig_finish_swap(rig, 1);
    swap_wake(&rig->scheduler, scheduler_find(&rig->scheduler, 1), rig->now_ms);
    assert_non_null(strstr(rig_submit(rig, URGENT ", 'mem': '9GiB'"), "stop 1.1.0 on a"));
    assert_non_null(strstr(rig_exit(rig, "a", ID(1, 1, 0), 137), "launch 2.1.0 on a"));
    assert_int_equal(mem_in_use(rig), GIB(9));
}

/* Whether it could ever run is judged as it is evicted, and not by what its evictor claims. */
RIG_TEST(an_evicted_job_returns_with_no_news_from_its_host)
{
    rig_submit(rig, "'gpus': 2, 'cpus': 3");
    rig_submit(rig, URGENT);
    rig_exit(rig, "a", ID(1, 1, 0), 143);
    assert_non_null(strstr(rig_exit(rig, "a", ID(2, 1, 0), 0), "launch 1.2.0 on a"));
}

static int victim_of(int64_t free_gib, int64_t first_uses_mib)
{
    struct boundaries boundaries = boundaries_default();
    const struct boundary_user users[] = {{GIB(10), first_uses_mib << 20}, {GIB(30), GIB(10)}};
    const struct boundary_user *victim = boundary_gpu_victim(
        &boundaries, (struct boundary_memory){GIB(80), GIB(free_gib)}, users, COUNT_OF(users));
    return victim ? (int)(victim - users) : -1;
}

UNIT_TEST(only_an_offender_that_endangers_a_reservation_is_stopped)
{
    assert_int_equal(victim_of(20, 50 << 10), -1);
    assert_int_equal(victim_of(19, 51 << 10), 0);
    assert_int_equal(victim_of(1, (10 << 10) + 800), -1); /* under 1% of the card */
    assert_int_equal(victim_of(1, (10 << 10) + 820), 0);
}

UNIT_TEST(a_burst_leaves_what_neighbours_are_owed)
{
    struct boundaries boundaries = boundaries_default();
    struct boundary_memory memory = {GIB(80), GIB(60)};
    const struct boundary_user users[] = {{GIB(10), GIB(10)}, {GIB(30), GIB(10)}};
    assert_int_equal(boundary_gpu_keeps_free(&boundaries, memory, users, 2, 0), GIB(20 + 32));
    assert_int_equal(boundary_gpu_keeps_free(&boundaries, memory, users, 1, 0), 0);
}

UNIT_TEST(a_profile_names_its_memory)
{
    assert_int_equal(mig_profile_bytes("3g.40gb"), 40 * INT64_C(1000000000));
    assert_int_equal(mig_profile_bytes("1c.4g.40gb"), 10 * INT64_C(1000000000));
    assert_int_equal(mig_profile_bytes("1g.10gb+me"), 10 * INT64_C(1000000000));
    assert_int_equal(mig_profile_bytes("40gb"), 0);
    assert_int_equal(mig_profile_bytes("3g."), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_HOST(host_memory_is_held_while_it_is_out),
        WITH_HOST(one_too_large_for_the_host_is_stopped),
        WITH_HOST(it_leaves_the_memory_that_its_evictor_needs),
        WITH_HOST(one_that_is_out_can_be_evicted_for_its_memory),
        WITH_HOST(an_evicted_job_returns_with_no_news_from_its_host),
        cmocka_unit_test(only_an_offender_that_endangers_a_reservation_is_stopped),
        cmocka_unit_test(a_burst_leaves_what_neighbours_are_owed),
        cmocka_unit_test(a_profile_names_its_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
