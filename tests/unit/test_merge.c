#include "unit.h"

#include "base/buffer.h"
#include "sense/merge.h"

struct bench {
    struct schema *schema;
    struct merge *merge;
    struct merge_source exporter, built_in, first_elim, second_elim;
    struct buffer heard;
};

static void take(void *context, const struct reading *readings, size_t count)
{
    struct bench *bench = context;
    for (const struct reading *reading = readings; reading < readings + count; reading++) {
        buffer_printf(&bench->heard,
                      "%s%s%s=", schema_resource(bench->schema, reading->resource)->name,
                      reading->part ? "@" : "", reading->part ? reading->part : "");
        if (reading->value.type == VALUE_NUMERIC)
            buffer_printf(&bench->heard, "%g ", reading->value.number);
        else
            buffer_printf(&bench->heard, "%s ", reading->value.type ? reading->value.string : "-");
        if (reading->stale_since_ms)
            buffer_printf(&bench->heard, "since %d ", (int)reading->stale_since_ms);
    }
}

static int set_up(void **state)
{
    struct bench *bench = *state = MEMORY_NEW(struct bench);
    bench->schema = schema_create();
    bench->merge = merge_create((struct reading_sink){take, bench});
    merge_source_init(&bench->exporter, bench->merge, MERGE_EXPORTER);
    merge_source_init(&bench->built_in, bench->merge, MERGE_BUILT_IN);
    merge_source_init(&bench->first_elim, bench->merge, MERGE_ELIM);
    merge_source_init(&bench->second_elim, bench->merge, MERGE_ELIM);
    return 0;
}

static int tear_down(void **state)
{
    struct bench *bench = *state;
    merge_destroy(bench->merge);
    schema_destroy(bench->schema);
    buffer_free(&bench->heard);
    free(bench);
    return 0;
}

static void report(struct bench *bench, struct merge_source *source, const char *part,
                   const char *name, struct value value, int64_t expires_ms)
{
    struct reading reading = {part, schema_builtin(bench->schema, name), value};
    merge_report(source, &reading, expires_ms);
}

static void report_use(struct bench *bench, struct merge_source *source, double use)
{
    report(bench, source, "gpu0", "gpu_util", value_number(use), MERGE_NEVER);
}

static void assert_heard(struct bench *bench, const char *expected)
{
    merge_flush(bench->merge);
    assert_string_equal(buffer_text(&bench->heard), expected);
    bench->heard.size = 0;
}

static void rank_wins_and_then_recency(void **state)
{
    struct bench *bench = *state;
    report_use(bench, &bench->built_in, 1);
    assert_heard(bench, "gpu_util@gpu0=1 ");
    report_use(bench, &bench->exporter, 2);
    assert_heard(bench, "");
    report_use(bench, &bench->first_elim, 3);
    report_use(bench, &bench->second_elim, 4);
    report_use(bench, &bench->built_in, 5);
    assert_heard(bench, "gpu_util@gpu0=4 ");
    report_use(bench, &bench->first_elim, 6);
    assert_heard(bench, "gpu_util@gpu0=6 ");

    merge_withdraw(&bench->first_elim);
    assert_heard(bench, "gpu_util@gpu0=4 ");
    report_use(bench, &bench->second_elim, NAN);
    assert_heard(bench, "gpu_util@gpu0=5 ");
    merge_withdraw(&bench->built_in);
    assert_heard(bench, "gpu_util@gpu0=2 ");
    merge_withdraw(&bench->exporter);
    assert_heard(bench, "gpu_util@gpu0=- ");
}

static void nothing_is_repeated(void **state)
{
    struct bench *bench = *state;
    for (int round = 0; round < 2; round++) {
        merge_withdraw(&bench->built_in);
        report(bench, &bench->built_in, NULL, "arch", value_string("x86_64"), MERGE_NEVER);
        report(bench, &bench->built_in, NULL, "ut", value_number(0.5), MERGE_NEVER);
        assert_heard(bench, round == 0 ? "arch=x86_64 ut=0.5 " : "");
    }
    merge_replay(bench->merge);
    assert_heard(bench, "arch=x86_64 ut=0.5 ");
}

static void turning_stale_or_fresh_is_news_unless_another_source_wins(void **state)
{
    struct bench *bench = *state;
    struct reading stale = {"gpu0", schema_builtin(bench->schema, "gpu_util"), value_number(1), 7};
    report_use(bench, &bench->built_in, 1);
    assert_heard(bench, "gpu_util@gpu0=1 ");
    merge_report(&bench->built_in, &stale, MERGE_NEVER);
    assert_heard(bench, "gpu_util@gpu0=1 since 7 ");
    merge_replay(bench->merge);
    assert_heard(bench, "gpu_util@gpu0=1 since 7 ");
    report_use(bench, &bench->first_elim, 1);
    assert_heard(bench, "gpu_util@gpu0=1 ");
    merge_report(&bench->built_in, &stale, MERGE_NEVER);
    assert_heard(bench, "");
}

static void what_never_showed_is_not_withdrawn(void **state)
{
    struct bench *bench = *state;
    report(bench, &bench->first_elim, "npu0", "ut", value_unknown(), MERGE_NEVER);
    report_use(bench, &bench->first_elim, 1);
    merge_withdraw(&bench->first_elim);
    assert_heard(bench, "");
}

static void values_expire_unless_renewed(void **state)
{
    struct bench *bench = *state;
    report(bench, &bench->built_in, NULL, "tmp", value_number(1), MERGE_NEVER);
    report(bench, &bench->first_elim, NULL, "tmp", value_number(2), 100);
    report(bench, &bench->first_elim, NULL, "ut", value_number(3), 100);
    report(bench, &bench->first_elim, NULL, "ut", value_number(4), 200);
    assert_heard(bench, "tmp=2 ut=4 ");
    merge_expire(bench->merge, 99);
    assert_heard(bench, "");
    merge_expire(bench->merge, 100);
    assert_heard(bench, "tmp=1 ");
    assert_int_equal(merge_next_expiry_ms(bench->merge), 200);
    merge_expire(bench->merge, 200);
    assert_heard(bench, "ut=- ");
    assert_int_equal(merge_next_expiry_ms(bench->merge), MERGE_NEVER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(rank_wins_and_then_recency, set_up, tear_down),
        cmocka_unit_test_setup_teardown(nothing_is_repeated, set_up, tear_down),
        cmocka_unit_test_setup_teardown(turning_stale_or_fresh_is_news_unless_another_source_wins,
                                        set_up, tear_down),
        cmocka_unit_test_setup_teardown(what_never_showed_is_not_withdrawn, set_up, tear_down),
        cmocka_unit_test_setup_teardown(values_expire_unless_renewed, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
