#include <math.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "unit.h"
#include "wire/prometheus.h"

/* Each good line as NAME[LABEL:VALUE]...=NUMBER; */
static void check(const char *text, const char *expected)
{
    struct buffer out = {0};
    for (struct prometheus_page page = {.rest = slice_of(text)}; prometheus_next(&page);) {
        struct prometheus_sample sample;
        if (!prometheus_sample(page.tail, &sample))
            continue;
        buffer_append_slice(&out, page.name);
        for (struct prometheus_label label; prometheus_next_label(&sample.labels, &label);) {
            char value[64];
            size_t size = prometheus_unescape(label.value, value);
            buffer_printf(&out, "[%.*s:%.*s]", SLICE_ARGS(label.name), (int)size, value);
        }
        buffer_printf(&out, "=%g;", sample.value);
    }
    assert_string_equal(buffer_text(&out), expected);
    buffer_free(&out);
}

UNIT_TEST(samples_have_labels_or_not)
{
    check("# HELP a Words.\n# TYPE a gauge\na 1\n\nb:c{x=\"1\",y=\"\"} 2.5\nd{} 3",
          "a=1;b:c[x:1][y:]=2.5;d=3;");
    check("", "");
}

UNIT_TEST(a_name_may_begin_like_the_one_before)
{
    check("a 1\na_b 2\na_b{x=\"1\"} 3\na 4\n", "a=1;a_b=2;a_b[x:1]=3;a=4;");
}

UNIT_TEST(white_space_is_free)
{
    check("\xef\xbb\xbf"
          "a 1\r\n\t b { x = \"1\" , y=\"2\", }\t2 \r\n",
          "a=1;b[x:1][y:2]=2;");
}

UNIT_TEST(label_values_hold_anything)
{
    check("a{x=\"q\\\"b\\\\n\\n\"} 1", "a[x:q\"b\\n\n]=1;");
    check("a{x=\"} 2 # ,y=\",z=\"\\\\\"} 1", "a[x:} 2 # ,y=][z:\\]=1;");
    check("a{x=\"C:\\dir\"} 1", "a[x:C:\\dir]=1;");
}

UNIT_TEST(timestamps_and_exemplars_are_dropped)
{
    check("a 1 1700000000000\nb 2 -1.5\nc 3 # {id=\"x\"} 9 9\nd 4 17.5 # {} 1\n",
          "a=1;b=2;c=3;d=4;");
}

UNIT_TEST(nothing_follows_the_end_mark)
{
    check("a 1\n# EOFs are rare\nb 2\n# EOF\r\nc 3\n", "a=1;b=2;");
}

UNIT_TEST(a_bad_line_is_skipped_alone)
{
    static const char *const lines[] = {
        "a",
        "a{x=\"1\"}",
        "a{x=\"1 2",
        "a{x=1} 2",
        "a{x=\"1\" y=\"2\"} 3",
        "a{,} 1",
        "a one",
        "a 1 two",
        "a 1 2 3",
        "a-1",
        "a.b 1",
        "9a 1",
        "a 0x10",
        "a 1.2.3",
        "<html>",
        "a{x=\"\\\"} 1",
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        struct buffer page = {0};
        buffer_printf(&page, "a 1\n%s\nz 2\n", lines[i]);
        check(buffer_text(&page), "a=1;z=2;");
        buffer_free(&page);
    }
}

UNIT_TEST(numbers_are_read_as_servers_print_them)
{
    static const struct {
        const char *text;
        double number;
    } cases[] = {
        {"0.1", 0.1},
        {"123456.78901234", 123456.78901234},
        {"0.0002848191398461977", 0.0002848191398461977},
        {"1.15891634176e+011", 115891634176},
        {"-3", -3},
        {"+Inf", INFINITY},
        {"inf", INFINITY},
        {"-Infinity", -INFINITY},
        {"NaN", NAN},
        {"-nan", NAN},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        double number;
        assert_true(prometheus_parse_number(slice_of(cases[i].text), &number));
        assert_true(isnan(cases[i].number) ? isnan(number) : number == cases[i].number);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_have_labels_or_not),
        cmocka_unit_test(a_name_may_begin_like_the_one_before),
        cmocka_unit_test(white_space_is_free),
        cmocka_unit_test(label_values_hold_anything),
        cmocka_unit_test(timestamps_and_exemplars_are_dropped),
        cmocka_unit_test(nothing_follows_the_end_mark),
        cmocka_unit_test(a_bad_line_is_skipped_alone),
        cmocka_unit_test(numbers_are_read_as_servers_print_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
