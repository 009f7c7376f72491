#include <math.h>

#include "base/memory.h"
#include "place/mix.h"
#include "place/packer.h"
#include "unit.h"

#define GIB (INT64_C(1) << 30)

enum {
    MOST_HOSTS = 40,
    MOST_GPUS = 1024,
    NOWHERE = -1,
    HISTORY = 400, /* requests, which is enough to be trusted */
};

struct host {
    int64_t cpu_milli;
    int64_t mem_bytes;
    size_t gpu_count;
    int16_t gpu_milli[MOST_GPUS];
};

/* In these tests a filter is the set of hosts that it accepts, one to a bit. */
struct pool {
    struct packer *packer;
    struct host hosts[MOST_HOSTS];
    uint32_t count;
    uint64_t accepted;
    int questions;
};

static struct pool *pool_create(void)
{
    struct pool *pool = MEMORY_NEW(struct pool);
    pool->packer = packer_create();
    return pool;
}

static void pool_destroy(struct pool *pool)
{
    packer_destroy(pool->packer);
    free(pool);
}

static void tell(struct pool *pool, uint32_t slot)
{
    const struct host *host = &pool->hosts[slot];
    packer_set(
        pool->packer, slot,
        &(struct pack_vacancy){host->cpu_milli, host->mem_bytes, host->gpu_milli, host->gpu_count});
}

static void set_host(struct pool *pool, uint32_t slot, size_t gpus, int64_t cpus, int64_t gib)
{
    pool->hosts[slot] = (struct host){1000 * cpus, gib * GIB, gpus};
    for (size_t i = 0; i < gpus; i++)
        pool->hosts[slot].gpu_milli[i] = 1000;
    tell(pool, slot);
}

static void add_host(struct pool *pool, size_t gpus, int64_t cpus, int64_t gib)
{
    set_host(pool, pool->count++, gpus, cpus, gib);
}

static struct pack_want want_of(double gpus, int64_t cpus, int64_t gib)
{
    return (struct pack_want){1000 * cpus, gib * GIB, llround(1000 * gpus)};
}

static bool accepts(void *context, uint32_t slot)
{
    struct pool *pool = context;
    pool->questions++;
    return pool->accepted >> slot & 1;
}

static void observe(struct pool *pool, struct pack_want want, int times)
{
    for (int i = 0; i < times; i++)
        packer_observe(pool->packer, &want, 1, accepts, pool);
}

static void observe_both(struct pool *pool, struct pack_want a, struct pack_want b, int times)
{
    for (int i = 0; i < times; i++) {
        observe(pool, a, 1);
        observe(pool, b, 1);
    }
}

static int best(struct pool *pool, struct pack_want want)
{
    struct pack_fit fit;
    packer_begin(pool->packer, &want);
    return packer_next(pool->packer, &fit) ? (int)fit.slot : NOWHERE;
}

static int place(struct pool *pool, struct pack_want want)
{
    struct pack_fit fit;
    observe(pool, want, 1);
    packer_begin(pool->packer, &want);
    if (!packer_next(pool->packer, &fit))
        return NOWHERE;
    struct host *host = &pool->hosts[fit.slot];
    host->cpu_milli -= want.cpu_milli;
    host->mem_bytes -= want.mem_bytes;
    int64_t left = want.gpu_milli, each = left < 1000 ? left : 1000;
    for (size_t i = 0; left && i < host->gpu_count; i++) {
        if (host->gpu_milli[i] == (each < 1000 ? fit.gpu_free_milli : 1000)) {
            host->gpu_milli[i] = (int16_t)(host->gpu_milli[i] - each);
            left -= each;
            assert_true(host->gpu_milli[i] >= 0);
        }
    }
    assert_true(!left && host->cpu_milli >= 0 && host->mem_bytes >= 0);
    tell(pool, fit.slot);
    return (int)fit.slot;
}

UNIT_TEST(small_jobs_leave_a_whole_host_free)
{
    for (int64_t cpus = 0; cpus <= 16; cpus++) {
        struct pool *pool = pool_create();
        add_host(pool, 8, 128, 1024);
        add_host(pool, 8, 128, 1024);
        add_host(pool, 0, 128, 1024);
        assert_int_equal(place(pool, want_of(0, 100, 0)), 2);
        for (int i = 0; i < 8; i++)
            assert_int_equal(place(pool, want_of(1, cpus, 0)), 0);
        assert_int_equal(place(pool, want_of(4, 8, 64)), 1);
        assert_int_equal(place(pool, want_of(4, 8, 64)), 1);
        assert_int_equal(place(pool, want_of(1, 1, 0)), NOWHERE);
        pool_destroy(pool);
    }
}

UNIT_TEST(without_history_the_tightest_fit_wins)
{
    struct pool *pool = pool_create();
    assert_int_equal(best(pool, want_of(0, 0, 0)), NOWHERE);
    add_host(pool, 8, 16, 64);
    add_host(pool, 2, 128, 64);
    add_host(pool, 2, 64, 64);
    add_host(pool, 1, 64, 64);
    assert_int_equal(best(pool, want_of(2, 1, 1)), 2);
    assert_int_equal(best(pool, want_of(2, 65, 1)), 1);
    assert_int_equal(best(pool, want_of(2, 1, 65)), NOWHERE);
    pool_destroy(pool);
}

UNIT_TEST(work_without_gpus_avoids_even_busy_ones)
{
    struct pool *pool = pool_create();
    add_host(pool, 1, 8, 64);
    add_host(pool, 0, 256, 1024);
    assert_int_equal(place(pool, want_of(1, 1, 1)), 0);
    assert_int_equal(place(pool, want_of(0, 1, 1)), 1);
    observe(pool, want_of(0, 1, 1), HISTORY);
    assert_int_equal(place(pool, want_of(0, 1, 1)), 1);
    pool_destroy(pool);
}

UNIT_TEST(the_usual_shape_stays_free_until_the_work_changes)
{
    struct pool *pool = pool_create();
    add_host(pool, 4, 64, 512);
    add_host(pool, 6, 64, 512);
    observe(pool, want_of(4, 4, 4), 10000);
    assert_int_equal(best(pool, want_of(1, 1, 1)), 1);
    observe(pool, want_of(3, 4, 4), 12000);
    assert_int_equal(best(pool, want_of(1, 1, 1)), 0);
    pool_destroy(pool);
}

UNIT_TEST(a_gang_counts_for_its_members)
{
    struct pool *pool = pool_create();
    add_host(pool, 4, 64, 512);
    add_host(pool, 6, 64, 512);
    struct pack_want member = want_of(4, 4, 4);
    packer_observe(pool->packer, &member, 200, NULL, NULL);
    observe(pool, want_of(3, 4, 4), 50);
    assert_int_equal(best(pool, want_of(1, 1, 1)), 1);
    pool_destroy(pool);
}

UNIT_TEST(gpus_are_not_stranded_without_cpus_or_memory)
{
    struct pool *pool = pool_create();
    add_host(pool, 4, 32, 1024);
    add_host(pool, 4, 128, 256);
    add_host(pool, 8, 128, 1024);
    observe(pool, want_of(1, 8, 64), HISTORY);
    assert_int_equal(best(pool, want_of(1, 24, 64)), 1);
    assert_int_equal(best(pool, want_of(1, 8, 200)), 0);
    assert_int_equal(best(pool, want_of(1, 24, 200)), 2);
    pool_destroy(pool);
}

UNIT_TEST(a_fraction_leaves_a_remainder_that_is_of_use)
{
    struct pool *pool = pool_create();
    add_host(pool, 3, 64, 512);
    pool->hosts[0].gpu_milli[0] = 700;
    pool->hosts[0].gpu_milli[2] = 500;
    tell(pool, 0);
    struct pack_want want = want_of(0.2, 1, 1);
    struct pack_fit fit;
    assert_true(packer_judge(pool->packer, &want, 0, &fit));
    assert_int_equal(fit.gpu_free_milli, 500);
    observe(pool, want_of(0.5, 1, 1), HISTORY);
    assert_true(packer_judge(pool->packer, &want, 0, &fit));
    assert_int_equal(fit.gpu_free_milli, 700);
    assert_int_equal(best(pool, want_of(2, 1, 1)), NOWHERE);
    pool_destroy(pool);
}

UNIT_TEST(without_gpus_large_cpu_and_memory_shapes_stay_free)
{
    struct pool *pool = pool_create();
    add_host(pool, 0, 32, 256);
    add_host(pool, 0, 48, 256);
    add_host(pool, 0, 56, 300);
    assert_int_equal(best(pool, want_of(0, 4, 8)), 0);
    observe(pool, want_of(0, 32, 8), HISTORY);
    assert_int_equal(best(pool, want_of(0, 4, 8)), 1);
    observe(pool, want_of(0, 1, 256), HISTORY);
    assert_int_equal(best(pool, want_of(0, 4, 8)), 2);
    pool_destroy(pool);
}

UNIT_TEST(hosts_that_a_filter_needs_are_left_to_it_as_they_change)
{
    struct pool *pool = pool_create();
    add_host(pool, 2, 64, 512);
    add_host(pool, 8, 64, 512);
    struct pack_want any = want_of(1, 1, 1), picky = any;
    picky.filter = 77;
    pool->accepted = 1 << 0;
    observe(pool, picky, 1);
    assert_int_equal(best(pool, any), 0);
    observe_both(pool, picky, any, HISTORY);
    assert_int_equal(best(pool, any), 1);

    add_host(pool, 1, 64, 512);
    pool->accepted = 1 << 1 | 1 << 2;
    observe(pool, picky, 1);
    assert_int_equal(best(pool, any), 0);
    pool_destroy(pool);
}

UNIT_TEST(a_common_filter_is_learned_among_ones_that_never_recur)
{
    struct pool *pool = pool_create();
    for (size_t i = 0; i < MOST_HOSTS; i++)
        add_host(pool, i ? 8 : 4, 64, 512);
    struct pack_want any = want_of(1, 1, 1), picky = any, once = any;
    picky.filter = 1;
    pool->accepted = 1 << 0;
    for (once.filter = 2; once.filter < 100; once.filter++)
        observe(pool, once, 1);
    assert_int_equal(pool->questions, 0);
    for (; once.filter < 1000; once.filter++)
        observe_both(pool, picky, once, 1);
    assert_int_equal(best(pool, any), 1);
    assert_true(pool->questions < 5 * 900);
    pool_destroy(pool);
}

UNIT_TEST(the_largest_hosts_and_amounts_are_judged)
{
    struct pool *pool = pool_create();
    add_host(pool, MOST_GPUS, 8192, 1 << 20);
    for (int i = 0; i < 999; i++)
        pool->hosts[0].gpu_milli[i] = (int16_t)(999 - i);
    tell(pool, 0);
    observe_both(pool, (struct pack_want){INT64_MAX, INT64_MAX, 1000 * INT64_C(1000000)},
                 (struct pack_want){0, 0, 1}, HISTORY);
    observe_both(pool, (struct pack_want){0}, (struct pack_want){1}, HISTORY);
    assert_int_equal(best(pool, want_of(26, 0, 0)), NOWHERE);
    assert_int_equal(place(pool, want_of(25, 0, 0)), 0);
    assert_int_equal(place(pool, want_of(0.999, 0, 0)), 0);
    assert_int_equal(place(pool, want_of(0.999, 0, 0)), NOWHERE);
    struct pack_fit fit;
    assert_true(packer_judge(pool->packer, &(struct pack_want){0, 0, 1}, 0, &fit));
    assert_true(fabs(fit.cost) < 1);
    pool_destroy(pool);
}

static bool really_fits(const struct host *host, const struct pack_want *want)
{
    int64_t whole = 0, most = 0;
    for (size_t i = 0; i < host->gpu_count; i++) {
        whole += host->gpu_milli[i] == 1000 ? 1000 : 0;
        most = host->gpu_milli[i] > most ? host->gpu_milli[i] : most;
    }
    return want->cpu_milli <= host->cpu_milli && want->mem_bytes <= host->mem_bytes &&
           (want->gpu_milli <= whole || want->gpu_milli <= most);
}

static void check_list(struct pool *pool, const struct pack_want *want)
{
    struct pack_fit fit, judged, previous = {.cost = -INFINITY};
    uint64_t listed = 0;
    for (packer_begin(pool->packer, want); packer_next(pool->packer, &fit); previous = fit) {
        assert_true(fit.cost > previous.cost ||
                    (fit.cost == previous.cost && fit.slot > previous.slot));
        assert_true(packer_judge(pool->packer, want, fit.slot, &judged));
        assert_true(judged.cost == fit.cost && judged.gpu_free_milli == fit.gpu_free_milli);
        listed |= UINT64_C(1) << fit.slot;
    }
    for (uint32_t slot = 0; slot < pool->count; slot++) {
        bool fits = really_fits(&pool->hosts[slot], want);
        assert_int_equal(listed >> slot & 1, fits);
        assert_int_equal(packer_judge(pool->packer, want, slot, &judged), fits);
    }
}

UNIT_TEST(lists_agree_with_judging_every_slot_through_any_changes)
{
    static const double gpus[] = {0, 0.25, 0.5, 0.7, 1, 1, 2, 4, 8};
    unsigned short random[3] = {5};
    struct pool *pool = pool_create();
    for (size_t i = 0; i < MOST_HOSTS; i++)
        add_host(pool, 8, 64, 512);
    pool->accepted = 0xf0f0f;
    for (int step = 0; step < 3000; step++) {
        struct pack_want want =
            want_of(gpus[(size_t)nrand48(random) % COUNT_OF(gpus)], 4 * (nrand48(random) % 3), 16);
        want.filter = (uint64_t)nrand48(random) % 3;
        want.mem_bytes += nrand48(random) % 4 ? 0 : step;
        check_list(pool, &want);
        place(pool, want);
        uint32_t slot = (uint32_t)nrand48(random) % MOST_HOSTS;
        if (step % 3 == 0) {
            set_host(pool, slot, step % 4 ? 8 : 0, 64, 512);
        } else if (step % 17 == 0) {
            pool->hosts[slot].cpu_milli = -1;
            packer_set(pool->packer, slot, NULL);
        }
    }
    pool_destroy(pool);
}

UNIT_TEST(the_mix_is_bounded_and_keeps_what_recurs)
{
    struct mix mix = {0};
    struct pack_want usual = want_of(2, 12, 48);
    for (uint64_t i = 1; i <= 10000; i++) {
        mix_count(&mix, i % 10 ? &(struct pack_want){1000, 0, 1000, i} : &usual, 1);
        assert_true(mix.tallies.count <= 1024);
    }
    struct mix_shape shapes[MIX_SHAPES];
    assert_int_equal(mix_summarise(&mix, shapes), MIX_SHAPES);
    assert_true(shapes[0].gpu_milli == 2000 && shapes[0].cpu_milli == 12000);
    for (int i = 0; i < 50000; i++)
        mix_count(&mix, &(struct pack_want){1000}, 1);
    assert_int_equal(mix_summarise(&mix, shapes), 1);
    assert_true(mix_gpu_share(&mix, 0) == 0);
    mix_free(&mix);
}

UNIT_TEST(rare_shapes_count_together)
{
    struct mix mix = {0};
    for (uint64_t i = 1; i <= 125; i++) {
        mix_count(&mix, &(struct pack_want){1000, 0, 1000}, 1);
        mix_count(&mix, &(struct pack_want){1000, 0, 500, i}, 1);
    }
    struct mix_shape shapes[MIX_SHAPES];
    double fractions = 0;
    for (size_t i = mix_summarise(&mix, shapes); i--;)
        fractions += shapes[i].gpu_milli < 1000 ? shapes[i].share : 0;
    assert_true(fabs(fractions - 0.5) < 1e-9);
    mix_free(&mix);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_jobs_leave_a_whole_host_free),
        cmocka_unit_test(without_history_the_tightest_fit_wins),
        cmocka_unit_test(work_without_gpus_avoids_even_busy_ones),
        cmocka_unit_test(the_usual_shape_stays_free_until_the_work_changes),
        cmocka_unit_test(a_gang_counts_for_its_members),
        cmocka_unit_test(gpus_are_not_stranded_without_cpus_or_memory),
        cmocka_unit_test(a_fraction_leaves_a_remainder_that_is_of_use),
        cmocka_unit_test(without_gpus_large_cpu_and_memory_shapes_stay_free),
        cmocka_unit_test(hosts_that_a_filter_needs_are_left_to_it_as_they_change),
        cmocka_unit_test(a_common_filter_is_learned_among_ones_that_never_recur),
        cmocka_unit_test(the_largest_hosts_and_amounts_are_judged),
        cmocka_unit_test(lists_agree_with_judging_every_slot_through_any_changes),
        cmocka_unit_test(the_mix_is_bounded_and_keeps_what_recurs),
        cmocka_unit_test(rare_shapes_count_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
