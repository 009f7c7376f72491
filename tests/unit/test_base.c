#include "unit.h"

#include "base/arena.h"
#include "base/map.h"
#include "base/suggest.h"
#include "base/text.h"
#include "base/units.h"
#include "wire/url.h"

UNIT_TEST(a_map_agrees_with_an_array_through_puts_and_removes)
{
    enum {
        KEYS = 500
    };
    uint32_t keys[KEYS];
    bool present[KEYS] = {0};
    struct map map = {0};
    uint32_t random = 1;
    for (uint32_t i = 0; i < KEYS; i++)
        keys[i] = i;
    for (int step = 0; step < 100000; step++) {
        random = random * 1664525 + 1013904223;
        uint32_t i = (random >> 8) % KEYS;
        struct slice key = {(const char *)&keys[i], sizeof(keys[i])};
        void *old = random >> 31 ? map_put(&map, key, &keys[i]) : map_remove(&map, key);
        assert_ptr_equal(old, present[i] ? &keys[i] : NULL);
        present[i] = random >> 31;
    }
    size_t visited = 0;
    MAP_EACH (entry, &map) {
        assert_true(present[*(uint32_t *)entry->value]);
        visited++;
    }
    assert_int_equal(visited, map.count);
    map_free(&map);
}

UNIT_TEST(an_arena_aligns_and_keeps_what_it_gave)
{
    struct arena arena = {0};
    const char *first = arena_copy(&arena, SLICE("abc"));
    for (size_t size = 1; size < 4 << 20; size *= 3)
        assert_int_equal((uintptr_t)arena_alloc(&arena, size, 1) % _Alignof(max_align_t), 0);
    assert_string_equal(first, "abc");
    arena_free(&arena);
}

struct amount {
    const char *text;
    int64_t value;
    const char *fault; /* instead of a value */
};

static void check(bool (*parse)(struct slice, int64_t *, struct error *),
                  const struct amount *amounts)
{
    for (; amounts->text; amounts++) {
        int64_t value = -1;
        struct error error = {0};
        assert_int_equal(parse(slice_of(amounts->text), &value, &error), !amounts->fault);
        if (amounts->fault)
            assert_contains(error.message, amounts->fault);
        else
            assert_int_equal(value, amounts->value);
    }
}

UNIT_TEST(sizes_are_decimal_or_binary_as_written)
{
    check(units_parse_size, (struct amount[]){{"64GB", 64000000000},
                                              {" 64 gb ", 64000000000},
                                              {"1G", 1 << 30},
                                              {"1.5KiB", 1536},
                                              {"2Mi", 2 << 20},
                                              {"0", 0},
                                              {"64", 0, "unit"},
                                              {"-1G", 0, "size"},
                                              {"1,5G", 0, "unit"},
                                              {"1e30TB", 0, "large"},
                                              {"1GB/s", 0, "unit"},
                                              {"", 0, "size"},
                                              {0}});
}

UNIT_TEST(durations_add_their_parts)
{
    check(units_parse_duration, (struct amount[]){{"500ms", 500},
                                                  {"1h30m", 5400000},
                                                  {"1h 30 m", 5400000},
                                                  {"1.5h", 5400000},
                                                  {"7d", 604800000},
                                                  {"0", 0},
                                                  {"10us", 1},
                                                  {"90", 0, "unit"},
                                                  {"1h30", 0, "duration"},
                                                  {"-5s", 0, "duration"},
                                                  {"1e20d", 0, "long"},
                                                  {0}});
}

UNIT_TEST(counts_are_in_thousandths)
{
    check(units_parse_milli, (struct amount[]){{"0.25", 250},
                                               {"8", 8000},
                                               {".1", 100},
                                               {"10k", 10000000},
                                               {"500m", 0, "amount"},
                                               {"0.0001", 0, "small"},
                                               {"nan", 0, "amount"},
                                               {"0x10", 0, "amount"},
                                               {"1e99", 0, "large"},
                                               {0}});
}

UNIT_TEST(a_value_converts_to_its_resources_unit)
{
    static const struct {
        const char *text, *unit;
        double number;
    } cases[] = {{"2GiB", "MiB", 2048},
                 {"100Gbps", "GB/s", 12.5},
                 {"100Gb/s", "GB/s", 12.5},
                 {"100k", NULL, 1e5},
                 {"$10", "$", 10},
                 {"1m30s", "ms", 90000},
                 {"0.25kW", "W", 250},
                 {"2.01GHz", "MHz", 2010},
                 {"4.1GB", "MB", 4100},
                 {"9us", "ms", 0.009},
                 {"1025KiB", "GiB", 1025 * 0x1p-20}};
    struct error error;
    double number;
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        assert_true(units_parse_in(slice_of(cases[i].text), cases[i].unit, &number, &error));
        assert_true(number == cases[i].number);
    }
    assert_false(units_parse_in(SLICE("500m"), NULL, &number, &error));
    assert_false(units_parse_in(SLICE("250W"), "MiB", &number, &error));
    assert_contains(error.message, "MiB");
}

UNIT_TEST(text_cannot_carry_control_characters)
{
    struct buffer out = {0};
    text_append_printable(&out, SLICE("é\n\x1b[2J\xff\xc2\x9b\xed\xa0\x80"));
    assert_string_equal(buffer_text(&out), "é\\x0a\\x1b[2J\\xff\\xc2\\x9b\\xed\\xa0\\x80");
    buffer_free(&out);
}

UNIT_TEST(only_a_near_name_is_suggested)
{
    static const char *const cases[][2] = {{"shaer", "share"}, {"memory", "mem"}, {"zebra", NULL}};
    for (size_t i = 0; i < 3; i++) {
        struct suggestion suggestion = {slice_of(cases[i][0])};
        suggest_offer(&suggestion, "mem");
        suggest_offer(&suggestion, "share");
        assert_true(slice_equal(slice_of(suggestion.best), slice_of(cases[i][1])));
    }
}

UNIT_TEST(a_url_is_split_or_refused)
{
    struct url url;
    struct error error;
    assert_true(url_parse(SLICE(" HTTP://[::1]:8000/v1/ "), &url, &error));
    assert_string_equal(url.host, "::1");
    assert_string_equal(url.authority, "[::1]:8000");
    assert_string_equal(url.path, "/v1");
    assert_int_equal(url.port, 8000);
    assert_true(url_parse(SLICE("HTTPS://a"), &url, &error) && url.is_tls);
    assert_int_equal(url.port, 443);
    static const char *const bad[] = {"",      "ftp://a", "a:99999", "a:1e3",
                                      "u:p@a", "a/b?c",   "a\r\nb",  "[::1"};
    for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++)
        assert_false(url_parse(slice_of(bad[i]), &url, &error));
    assert_true(url_host_is_loopback("127.0.0.2"));
    assert_false(url_host_is_loopback("127.example.com"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_map_agrees_with_an_array_through_puts_and_removes),
        cmocka_unit_test(an_arena_aligns_and_keeps_what_it_gave),
        cmocka_unit_test(sizes_are_decimal_or_binary_as_written),
        cmocka_unit_test(durations_add_their_parts),
        cmocka_unit_test(counts_are_in_thousandths),
        cmocka_unit_test(a_value_converts_to_its_resources_unit),
        cmocka_unit_test(text_cannot_carry_control_characters),
        cmocka_unit_test(only_a_near_name_is_suggested),
        cmocka_unit_test(a_url_is_split_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
