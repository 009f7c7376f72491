#include "unit.h"

#include "base/memory.h"
#include "route/exact.h"
#include "wire/msgpack.h"

/* Blocks of two tokens, unless `size` says otherwise. A token is a letter, as is a block's hash. */
struct change {
    const char *hashes;
    const char *tokens; /* NULL for a removal */
    char parent;
    int size;
    const char *adapter;
    int adapter_id;
    const char *extra_keys; /* MessagePack */
    const char *medium;
    int group;
    const char *kind;
};

static void put_letters(struct buffer *out, const char *letters)
{
    struct msgpack_open list = msgpack_begin_array(out);
    for (const char *letter = letters; letter && *letter; letter++)
        msgpack_put_int(msgpack_item(list), *letter);
}

static void tell(struct exact *exact, struct change change)
{
    struct buffer out = {0};
    struct msgpack_open events =
        msgpack_begin_array(msgpack_field(msgpack_begin_map(&out), "events"));
    struct msgpack_open map = msgpack_begin_map(msgpack_item(events));
    msgpack_put_text(msgpack_field(map, "type"), change.tokens ? "BlockStored" : "BlockRemoved");
    put_letters(msgpack_field(map, "block_hashes"), change.hashes);
    put_letters(msgpack_field(map, "token_ids"), change.tokens);
    msgpack_put_int(msgpack_field(map, "block_size"), change.size ? change.size : 2);
    msgpack_put_int(msgpack_field(map, "group_idx"), change.group);
    msgpack_put_text(msgpack_field(map, "lora_name"), change.adapter);
    msgpack_put_text(msgpack_field(map, "medium"), change.medium);
    msgpack_put_text(msgpack_field(map, "kv_cache_spec_kind"), change.kind);
    if (change.parent)
        msgpack_put_int(msgpack_field(map, "parent_block_hash"), change.parent);
    if (change.adapter_id)
        msgpack_put_int(msgpack_field(map, "lora_id"), change.adapter_id);
    if (change.extra_keys)
        buffer_append_text(msgpack_field(map, "extra_keys"), change.extra_keys);
    struct slice cursor;
    struct error error;
    struct kv_event event;
    assert_true(kv_events_open(buffer_slice(&out), &cursor, &error));
    assert_true(kv_events_next(&cursor, &event));
    exact_apply(exact, &event);
    buffer_free(&out);
}

#define TELL(...) tell(*state, (struct change){__VA_ARGS__})

static size_t held(const struct exact *exact, const char *tokens, const char *adapter,
                   const char *salt)
{
    struct buffer json = {0};
    for (const char *token = tokens; *token; token++)
        buffer_printf(&json, "%c%d", token == tokens ? '[' : ',', *token);
    buffer_append_text(&json, "]");
    struct exact_prompt prompt;
    assert_true(exact_prompt_read(&prompt, buffer_slice(&json), slice_of(salt)));
    size_t count = exact_held_tokens(exact, &prompt, slice_of(adapter));
    exact_prompt_free(&prompt);
    buffer_free(&json);
    return count;
}

#define assert_holds(tokens, count) assert_int_equal(held(*state, tokens, NULL, NULL), count)

static void a_prompt_matches_by_whole_blocks_from_its_start(void **state)
{
    assert_holds("abcd", 0);
    TELL("AB", "abcd");
    TELL("C", "ef", 'B');
    TELL("D", "xy", 'A');
    assert_holds("abcdefg", 6);
    assert_holds("abcde", 4);
    assert_holds("abxyef", 4);
    assert_holds("cdef", 0);
    assert_holds("ba", 0);
    assert_null(exact_doubt(*state));
}

static void a_removed_block_hides_those_after_it_until_it_returns(void **state)
{
    TELL("ABC", "abcdef");
    TELL("BZ");
    assert_holds("abcdef", 2);
    TELL("B", "cd", 'A');
    assert_holds("abcdef", 6);
    exact_apply(*state, &(struct kv_event){KV_EVENT_CLEARED});
    assert_holds("abcdef", 0);
}

static void a_block_computed_twice_is_removed_twice(void **state)
{
    TELL("AB", "abcd");
    TELL("B", "cd", 'A');
    TELL("B");
    assert_holds("abcd", 4);
    TELL("B");
    assert_holds("abcd", 2);
}

static void a_report_of_reused_blocks_makes_no_copies(void **state)
{
    TELL("AB", "abcd");
    TELL("AB", "abcd");
    TELL("B");
    assert_holds("abcd", 2);
}

static void orphans_never_match_and_raise_doubt_until_they_go(void **state)
{
    TELL("B", "cd", 'A');
    TELL("C", "ef", 'B');
    assert_holds("cdef", 0);
    assert_holds("ef", 0);
    assert_contains(exact_doubt(*state), "missed");
    TELL("C");
    TELL("AB", "abcd");
    assert_holds("abcdef", 4);
    assert_null(exact_doubt(*state));
}

static void a_store_that_skips_blocks_cannot_be_placed(void **state)
{
    TELL("B", "abcd");
    assert_holds("abcd", 0);
}

static void adapters_are_apart(void **state)
{
    TELL("A", "ab", .adapter = "x", .extra_keys = "\x91\x91\xa1x");
    TELL("B", "cd", 'A', .adapter = "x");
    TELL("C", "ab", .adapter_id = 3);
    assert_int_equal(held(*state, "abcd", "x", NULL), 4);
    assert_int_equal(held(*state, "abcd", "y", NULL), 0);
    assert_holds("abcd", 0);
}

static void salts_are_apart_even_one_named_as_the_adapter(void **state)
{
    TELL("AB", "abcd", .extra_keys = "\x92\x91\xa1s\xc0");
    TELL("C", "ab", .adapter = "x", .extra_keys = "\x91\x92\xa1x\xa1x");
    assert_int_equal(held(*state, "abcd", NULL, "s"), 4);
    assert_int_equal(held(*state, "abcd", NULL, "t"), 0);
    assert_int_equal(held(*state, "abcd", "x", "x"), 2);
    assert_int_equal(held(*state, "abcd", "x", NULL), 0);
    assert_holds("abcd", 0);
}

static void a_match_ends_at_an_image(void **state)
{
    TELL("ABC", "abcdef", .extra_keys = "\x93\xc0\x91\x92\xa1i\x01\xc0");
    TELL("D", "xy", .extra_keys = "\x91\x92\x92\xa1i\x01\xa1s");
    assert_holds("abcdef", 2);
    assert_int_equal(held(*state, "xy", NULL, "s"), 0);
    assert_null(exact_doubt(*state));
}

static void two_blocks_with_one_key_come_and_go_safely(void **state)
{
    TELL("A", "ab");
    TELL("B", "ab");
    TELL("A");
    assert_holds("ab", 2);
    TELL("B");
    assert_holds("ab", 0);
}

static void other_media_change_nothing(void **state)
{
    TELL("A", "ab", .medium = "GPU");
    TELL("B", "cd", 'A', .medium = "CPU");
    TELL("A", .medium = "CPU");
    assert_holds("abcd", 2);
}

static void of_a_hybrid_model_only_full_attention_counts(void **state)
{
    TELL("B", "abcd", .kind = "sliding_window");
    assert_contains(exact_doubt(*state), "whole prompt");
    TELL("AB", "abcd", .group = 1, .kind = "full_attention");
    TELL("AB", "abcd", .group = 2, .kind = "full_attention");
    TELL("B");
    assert_holds("abcd", 4);
    assert_null(exact_doubt(*state));
    TELL("B", .group = 1);
    assert_holds("abcd", 2);
}

static void parts_of_blocks_are_passed_over_and_a_reset_forgets_the_size(void **state)
{
    TELL("P", "a", .size = 1);
    TELL("A", "abcd", .size = 4);
    TELL("Q", "e", 'A', .size = 1);
    assert_holds("abcde", 4);
    exact_reset(*state);
    TELL("A", "ab");
    assert_holds("abcd", 2);
}

static void blocks_beyond_the_limit_are_left_out(void **state)
{
    TELL("ABCDEFGHIJ", "abcdefghij", .size = 1);
    assert_holds("abcdefghij", 8);
    assert_contains(exact_doubt(*state), "more blocks");
    TELL("HIJ");
    assert_null(exact_doubt(*state));
}

UNIT_TEST(only_a_list_of_token_ids_is_a_prompt)
{
    static const char *const bad[] = {"",     "[",     "1",     "[1,]",    "[,1]",        "[1 2]",
                                      "[-1]", "[1.5]", "[[1]]", "[\"a\"]", "[4294967296]"};
    struct exact_prompt plain, spaced;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(exact_prompt_read(&plain, slice_of(bad[i]), SLICE("")));
    assert_true(exact_prompt_read(&plain, SLICE("[ ]"), SLICE("")));
    assert_int_equal(plain.token_count, 0);
    assert_true(exact_prompt_read(&plain, SLICE("[0,4294967295]"), SLICE("")));
    assert_true(exact_prompt_read(&spaced, SLICE(" [\r\n\t0 , 4294967295\n] "), slice_of(NULL)));
    assert_int_equal(spaced.token_count, 2);
    assert_memory_equal(plain.hashes, spaced.hashes, 2 * sizeof(uint64_t));
    exact_prompt_free(&plain);
    exact_prompt_free(&spaced);
}

static int set_up(void **state)
{
    *state = exact_create(8);
    return 0;
}

static int tear_down(void **state)
{
    exact_destroy(*state);
    return 0;
}

#define EXACT_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        EXACT_TEST(a_prompt_matches_by_whole_blocks_from_its_start),
        EXACT_TEST(a_removed_block_hides_those_after_it_until_it_returns),
        EXACT_TEST(a_block_computed_twice_is_removed_twice),
        EXACT_TEST(a_report_of_reused_blocks_makes_no_copies),
        EXACT_TEST(orphans_never_match_and_raise_doubt_until_they_go),
        EXACT_TEST(a_store_that_skips_blocks_cannot_be_placed),
        EXACT_TEST(adapters_are_apart),
        EXACT_TEST(salts_are_apart_even_one_named_as_the_adapter),
        EXACT_TEST(a_match_ends_at_an_image),
        EXACT_TEST(two_blocks_with_one_key_come_and_go_safely),
        EXACT_TEST(other_media_change_nothing),
        EXACT_TEST(of_a_hybrid_model_only_full_attention_counts),
        EXACT_TEST(parts_of_blocks_are_passed_over_and_a_reset_forgets_the_size),
        EXACT_TEST(blocks_beyond_the_limit_are_left_out),
        cmocka_unit_test(only_a_list_of_token_ids_is_a_prompt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
