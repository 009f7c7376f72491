#include "unit.h"

#include "wire/elim.h"

/* The records as "[name=value ...]", with quoted values in <>, then "!" and any error. */
static void parse_in_pieces(struct slice input, size_t piece_size, struct buffer *out)
{
    struct elim_parser parser = {0};
    struct error error;
    enum elim_result result;
    bool ended;
    do {
        struct slice piece = {input.data, input.size < piece_size ? input.size : piece_size};
        size_t offered = piece.size;
        ended = offered == 0;
        result = ended ? elim_parse_end(&parser, &error) : elim_parse(&parser, &piece, &error);
        input = slice_skip(input, offered - piece.size);
        if (result != ELIM_RECORD)
            continue;
        buffer_append_text(out, "[");
        for (size_t i = 0; i < elim_pair_count(&parser); i++) {
            struct elim_pair pair = elim_pair_at(&parser, i);
            buffer_printf(out, "%s%.*s=%s%.*s%s", i ? " " : "", SLICE_ARGS(pair.name),
                          pair.quoted ? "<" : "", SLICE_ARGS(pair.value), pair.quoted ? ">" : "");
        }
        buffer_append_text(out, "]");
    } while (!ended && result != ELIM_BAD);
    if (result == ELIM_BAD)
        buffer_printf(out, "!%s", error.message);
    elim_parser_free(&parser);
}

UNIT_TEST(records_are_words_however_they_are_cut)
{
    static const char *const cases[][2] = {
        {"", ""},
        {"0 \n0\n", "[][]"},
        {"2 scratch 47.5 lic 5\n", "[scratch=47.5 lic=5]"},
        {"1 a 1 1 b 2 ", "[a=1][b=2]"},
        {"\r\n 2\r\n\ta\n\n1\r\nb -\r\n", "[a=1 b=-]"},
        {"01 T1_µs 9.4e-3", "[T1_µs=9.4e-3]"},
        {"3 a \"x  y\" b \"\" c@npu0 \"-\"\n", "[a=<x  y> b=<> c@npu0=<->]"},
        {"1 a \"say \\\"hi\\\" \\\\ C:\\dir\"\n", "[a=<say \"hi\" \\ C:\\dir>]"},
        {"1 \"a 5\"in\n", "[\"a=5\"in]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (size_t piece_size = 1; piece_size < 64; piece_size++) {
            struct buffer out = {0};
            parse_in_pieces(slice_of(cases[i][0]), piece_size, &out);
            assert_string_equal(buffer_text(&out), cases[i][1]);
            buffer_free(&out);
        }
    }
}

static void assert_parsed_to(struct slice input, const char *part)
{
    struct buffer out = {0};
    parse_in_pieces(input, SIZE_MAX, &out);
    assert_contains(buffer_text(&out), part);
    buffer_free(&out);
}

UNIT_TEST(a_broken_stream_says_why)
{
    assert_parsed_to(SLICE("cannot open device\n1 a 1\n"), "!it printed 'cannot open device' ");
    assert_parsed_to(SLICE("1 a 1 b 2\n"), "[a=1]!it printed 'b 2' ");
    assert_parsed_to(SLICE("-1 a 1\n"), "!it printed '-1 a 1' ");
    assert_parsed_to(SLICE("1.5 a 1\n"), "!it printed '1.5 a 1' ");
    assert_parsed_to(SLICE("\0\x1b"), "!it printed '\\x00\\x1b' ");
    assert_parsed_to(SLICE("3 a 1 b\n"), "!a record stopped after 1 of its 3 pairs");
    assert_parsed_to(SLICE("1 a \"x\n1 b 2\n"), "!a quoted value has no closing quote");
    assert_parsed_to(SLICE("99999999999999999999999 a 1\n"), "!a record is larger than the limit");
}

UNIT_TEST(a_record_may_be_as_large_as_the_limit)
{
    struct buffer input = {0};
    buffer_append_text(&input, "1 a ");
    while (input.size < ELIM_RECORD_LIMIT)
        buffer_append_text(&input, "x");
    assert_parsed_to(buffer_slice(&input), "xx]");
    buffer_append_text(&input, "x");
    assert_parsed_to(buffer_slice(&input), "limit of 1MiB");
    buffer_free(&input);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_are_words_however_they_are_cut),
        cmocka_unit_test(a_broken_stream_says_why),
        cmocka_unit_test(a_record_may_be_as_large_as_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
