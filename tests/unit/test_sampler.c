#include "unit.h"

#include <unistd.h>

#include "sense/sampler.h"

/* The probe takes one byte from `gate` for each look, and says through `closed` that it is over. */
static int gate[2];
static int closed[2];

static int64_t look(void *state, struct sysfs *files, struct sample *sample)
{
    (void)files;
    int *looks = state;
    char byte;
    if (read(gate[0], &byte, 1) != 1)
        return PROBE_DONE;
    sample_number(sample, "ut", ++*looks);
    return 1;
}

static void close_probe(void *state)
{
    (void)state;
    if (write(closed[1], "x", 1) != 1)
        abort();
}

static const struct probe gated = {"a gate", look, sizeof(int), close_probe};

struct heard {
    bool any;
    bool stale;
    double number;
};

static void take(void *context, const struct sample *sample, bool stale)
{
    double number = sample->items.count ? sample->items.items[0].value.number : 0;
    *(struct heard *)context = (struct heard){true, stale, number};
}

static void await(uv_loop_t *loop, struct heard *heard, bool stale, double number)
{
    while (!heard->any || heard->stale != stale)
        uv_run(loop, UV_RUN_ONCE);
    assert_true(heard->number == number);
    heard->any = false;
}

UNIT_TEST(a_hung_probe_goes_stale_recovers_and_is_left_behind)
{
    uv_loop_t loop;
    struct heard heard = {0};
    struct error error;
    assert_int_equal(pipe(gate) | pipe(closed) | uv_loop_init(&loop), 0);
    struct sampler *sampler =
        sampler_start(&loop, &gated, "", 50, (struct sampler_listener){take, &heard}, &error);
    assert_non_null(sampler);

    await(&loop, &heard, true, 0);
    for (int looks = 1; looks <= 2; looks++) {
        assert_int_equal(write(gate[1], "x", 1), 1);
        await(&loop, &heard, false, looks);
        await(&loop, &heard, true, looks);
    }

    sampler_stop(sampler);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);

    char byte;
    assert_int_equal(write(gate[1], "x", 1), 1);
    assert_int_equal(read(closed[0], &byte, 1), 1);
    assert_false(heard.any);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hung_probe_goes_stale_recovers_and_is_left_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
