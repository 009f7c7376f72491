#include "unit.h"

#include <unistd.h>

#include "base/buffer.h"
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
    struct buffer trace;
    size_t hangs;
};

static void take(void *context, const struct sample *sample, enum sampler_news news)
{
    static const char *const words[] = {"fresh", "late", "hung"};
    struct heard *heard = context;
    buffer_printf(&heard->trace, "%s %g; ", words[news],
                  sample->items.count ? sample->items.items[0].value.number : 0);
    heard->hangs += news == SAMPLER_HUNG;
}

static void await_hangs(uv_loop_t *loop, const struct heard *heard, size_t count)
{
    while (heard->hangs < count)
        uv_run(loop, UV_RUN_ONCE);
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

    await_hangs(&loop, &heard, 1);
    for (size_t looks = 1; looks <= 2; looks++) {
        assert_int_equal(write(gate[1], "x", 1), 1);
        await_hangs(&loop, &heard, 1 + looks);
    }

    sampler_stop(sampler);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);

    char byte;
    assert_int_equal(write(gate[1], "x", 1), 1);
    assert_int_equal(read(closed[0], &byte, 1), 1);
    assert_string_equal(buffer_text(&heard.trace),
                        "hung 0; fresh 1; late 1; hung 1; fresh 2; late 2; hung 2; ");
    buffer_free(&heard.trace);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hung_probe_goes_stale_recovers_and_is_left_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
