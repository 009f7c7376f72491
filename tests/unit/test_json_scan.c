#include "unit.h"

#include "base/memory.h"
#include "wire/json_scan.h"
#include "wire/json_text.h"

/* The members as "key=value;", or "OFFSET: fault". Every kernel must agree. */
static void assert_scan(const char *text, const char *expected)
{
    size_t count;
    const struct json_kernel *kernels = json_kernels(&count);
    for (size_t i = 0; i < count; i++) {
        struct buffer out = {0};
        struct json_scan scan;
        struct json_member member;
        json_scan_open(&scan, slice_of(text), &kernels[i]);
        while (json_scan_next(&scan, &member))
            buffer_printf(&out, "%.*s=%.*s;", SLICE_ARGS(member.key), SLICE_ARGS(member.value));
        if (scan.fault) {
            out.size = 0;
            buffer_printf(&out, "%td: %s", *text ? scan.at - text : 0, scan.fault);
        }
        assert_string_equal(buffer_text(&out), expected);
        buffer_free(&out);
    }
}

UNIT_TEST(members_are_slices_as_written)
{
    assert_scan(" { \"a\" : [1, {\"b\":null}] ,\r\n\"\\u0062\":-0.10e+5,\"\":\"\\\\\"}\t",
                "\"a\"=[1, {\"b\":null}];\"\\u0062\"=-0.10e+5;\"\"=\"\\\\\";");
    assert_scan("[true,false,\"\\ud83d\",1e999]", "=true;=false;=\"\\ud83d\";=1e999;");
    assert_scan("\xEF\xBB\xBF{\"é\":{}}", "\"é\"={};");
    assert_scan("{}", "");
    assert_scan("12", "");
}

UNIT_TEST(faults_name_their_byte)
{
    assert_scan("", "0: it ends too early");
    assert_scan("{\"a\":\"b", "7: it ends too early");
    assert_scan("{\"a\":1,}", "7: expected a key in double quotes");
    assert_scan("{'a':1}", "1: expected a key in double quotes");
    assert_scan("{\"a\" 1}", "5: expected : after the key");
    assert_scan("[1,]", "3: expected a value");
    assert_scan("[,1]", "1: expected a value");
    assert_scan("[[1}]", "3: expected , or ]");
    assert_scan("[01]", "2: expected , or ]");
    assert_scan("[1.]", "3: a number lacks a digit");
    assert_scan("[-]", "2: a number lacks a digit");
    assert_scan("[NaN]", "1: expected a value");
    assert_scan("{} {}", "3: something follows the value");
    assert_scan("\"\\x\"", "2: unknown escape; write a backslash as \\\\");
    assert_scan("\"\\u12g4\"", "5: \\u needs four hexadecimal digits");
    assert_scan("\"a\nb\"", "2: a string holds a control character; escape it, as in \\n");
    assert_scan("\"a\xED\xA0\x80\"", "2: it is not UTF-8");
}

UNIT_TEST(depth_may_reach_the_limit_but_not_pass_it)
{
    for (size_t depth = JSON_SCAN_MAX_DEPTH; depth <= JSON_SCAN_MAX_DEPTH + 1; depth++) {
        char text[2 * (JSON_SCAN_MAX_DEPTH + 1)];
        memset(text, '[', depth);
        memset(text + depth, ']', depth);
        struct json_scan scan;
        struct json_member member;
        json_scan_open(&scan, (struct slice){text, 2 * depth}, json_kernel_best());
        assert_int_equal(json_scan_next(&scan, &member), depth == JSON_SCAN_MAX_DEPTH);
        assert_false(json_scan_next(&scan, &member));
        assert_int_equal(scan.fault != NULL, depth > JSON_SCAN_MAX_DEPTH);
    }
}

UNIT_TEST(literals_decode)
{
    struct buffer space = {0};
    struct slice plain = SLICE("\"né\"");
    assert_ptr_equal(json_text_decode(plain, &space).data, plain.data + 1);
    assert_true(slice_equal(
        json_text_decode(SLICE("\"a\\/\\n\\u0000\\u00e9\\u20AC\\ud83d\\ude00\\ud83dz\""), &space),
        SLICE("a/\n\0é€😀\xEF\xBF\xBDz")));
    buffer_free(&space);
    assert_true(json_text_is(SLICE("\"\\u006dode\\u006C\""), "model"));
    assert_false(json_text_is(SLICE("\"model\\u0000\""), "model"));
    assert_false(json_text_is(SLICE("\"mode\""), "model"));
}

UNIT_TEST(any_bytes_make_a_valid_literal)
{
    struct buffer out = {0};
    json_text_append(&out, SLICE("\"\\/\n\0\x1f\xffé"));
    assert_string_equal(buffer_text(&out), "\"\\\"\\\\/\\n\\u0000\\u001f\xEF\xBF\xBDé\"");
    buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(members_are_slices_as_written),
        cmocka_unit_test(faults_name_their_byte),
        cmocka_unit_test(depth_may_reach_the_limit_but_not_pass_it),
        cmocka_unit_test(literals_decode),
        cmocka_unit_test(any_bytes_make_a_valid_literal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
