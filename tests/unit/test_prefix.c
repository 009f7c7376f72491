/* Prompts as blocks, and the index of who holds them. */
#include "unit.h"

#include "base/memory.h"
#include "route/prefix.h"

/* A prompt of `size` bytes, whose first `shared` are the same in all and the rest follow `seed`. */
static struct route_prompt prompt_of(size_t size, size_t shared, uint32_t seed)
{
    char *text = memory_alloc(size);
    for (size_t i = 0; i < size; i++)
        text[i] = (char)(i < shared ? i : seed >> i % 4 * 8);
    struct route_prompt prompt;
    route_prompt_hash(&prompt, &(struct route_body){.parts[ROUTE_PART_TALK] = {text, size}},
                      SLICE("m"));
    free(text);
    return prompt;
}

static size_t held(const struct prefix_index *index, uint32_t row,
                   const struct route_prompt *prompt)
{
    uint16_t blocks[PREFIX_GROUP_ROWS];
    prefix_match(index, prompt, row / PREFIX_GROUP_ROWS, 0, blocks);
    for (size_t usual = 1; usual < prompt->count + 3; usual++) {
        uint16_t guided[PREFIX_GROUP_ROWS];
        prefix_match(index, prompt, row / PREFIX_GROUP_ROWS, (uint16_t)usual, guided);
        assert_int_equal(guided[row % PREFIX_GROUP_ROWS], blocks[row % PREFIX_GROUP_ROWS]);
    }
    return route_prompt_bytes(prompt, blocks[row % PREFIX_GROUP_ROWS]);
}

static uint64_t first_hash(const char *json)
{
    struct route_body body;
    struct route_prompt prompt;
    struct error error;
    struct buffer name = {0};
    assert_true(route_body_read(slice_of(json), SLICE(""), &body, &error));
    route_prompt_hash(&prompt, &body, route_body_model(&body, &name));
    buffer_free(&name);
    assert_true(prompt.count > 0);
    return prompt.hashes[0];
}

UNIT_TEST(the_model_and_salt_set_prompts_apart_and_the_order_of_keys_does_not)
{
    uint64_t plain = first_hash("{\"model\":\"m\",\"system\":\"be brief\",\"seed\":1}");
    assert_true(
        plain ==
        first_hash("{\"cache_salt\":null, \"system\": \"be brief\",\"model\":\"\\u006d\"}"));
    assert_true(plain != first_hash("{\"model\":\"n\",\"system\":\"be brief\"}"));
    assert_true(plain !=
                first_hash("{\"model\":\"m\",\"system\":\"be brief\",\"cache_salt\":\"s\"}"));
}

UNIT_TEST(the_largest_body_is_covered_to_within_a_thirtieth)
{
    struct route_prompt prompt = prompt_of(64 << 20, 0, 1);
    assert_true(prompt.size - route_prompt_bytes(&prompt, prompt.count) < prompt.size / 30);
}

UNIT_TEST(each_row_matches_as_far_as_it_was_sent)
{
    enum {
        ROWS = 40
    };
    struct prefix_index *index = prefix_create(ROWS, 1 << 20);
    for (uint32_t row = 0; row < ROWS; row++) {
        struct route_prompt sent = prompt_of(8192, 200 * (size_t)row, row + 1);
        prefix_set_capacity(index, row, 1 << 20);
        prefix_insert(index, row, &sent);
    }
    struct route_prompt asked = prompt_of(8192, 8192, 0);
    for (uint32_t row = 0; row < ROWS; row++)
        assert_int_equal(held(index, row, &asked), 200 * row / 256 * 256);
    prefix_erase(index, 39, &asked, 2);
    prefix_clear(index, 38);
    assert_int_equal(held(index, 39, &asked), 512);
    assert_int_equal(held(index, 38, &asked), 0);
    assert_int_equal(held(index, 37, &asked), 7168);
    prefix_insert(index, 38, &asked);
    assert_int_equal(held(index, 38, &asked), 8192);
    prefix_destroy(index);
}

/* Long enough for the stamps to wrap round. */
UNIT_TEST(it_forgets_as_a_least_recently_used_cache_does)
{
    enum {
        SIZE = 1024,
        ROOM = 64,
        SLACK = 3,
        TALKS = 160
    };
    static struct route_prompt prompts[TALKS];
    int last_use[TALKS] = {0};
    struct prefix_index *index = prefix_create(1, 1 << 20);
    prefix_set_capacity(index, 0, ROOM * SIZE);
    for (uint32_t i = 0; i < TALKS; i++)
        prompts[i] = prompt_of(SIZE, 0, i + 1);
    uint32_t random = 1;
    for (int step = 1; step < 120000; step++) {
        random = random * 1664525 + 1013904223;
        size_t talk = (random >> 8) % (random >> 31 ? 8 : TALKS);
        int used_since = 0;
        for (size_t other = 0; other < TALKS; other++)
            used_since += last_use[other] > last_use[talk];
        if (!last_use[talk] || used_since >= ROOM)
            assert_int_equal(held(index, 0, &prompts[talk]), 0);
        else if (used_since < ROOM - SLACK)
            assert_int_equal(held(index, 0, &prompts[talk]), SIZE);
        prefix_insert(index, 0, &prompts[talk]);
        last_use[talk] = step;
    }
    prefix_destroy(index);
}

UNIT_TEST(a_prompt_larger_than_the_cache_keeps_its_beginning)
{
    struct prefix_index *index = prefix_create(1, 1 << 20);
    struct route_prompt prompt = prompt_of(100000, 0, 1);
    prefix_set_capacity(index, 0, 30000);
    prefix_insert(index, 0, &prompt);
    assert_in_range(held(index, 0, &prompt), 28000, 30000);
    prefix_destroy(index);
}

UNIT_TEST(a_full_index_keeps_what_is_recent)
{
    struct prefix_index *index = prefix_create(1, 64 << 10);
    prefix_set_capacity(index, 0, 1 << 20);
    struct route_prompt prompt;
    for (uint32_t i = 1; i < 5000; i++) {
        prompt = prompt_of(1024, 0, i);
        prefix_insert(index, 0, &prompt);
    }
    assert_int_equal(held(index, 0, &prompt), 1024);
    prefix_destroy(index);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_model_and_salt_set_prompts_apart_and_the_order_of_keys_does_not),
        cmocka_unit_test(the_largest_body_is_covered_to_within_a_thirtieth),
        cmocka_unit_test(each_row_matches_as_far_as_it_was_sent),
        cmocka_unit_test(it_forgets_as_a_least_recently_used_cache_does),
        cmocka_unit_test(a_prompt_larger_than_the_cache_keeps_its_beginning),
        cmocka_unit_test(a_full_index_keeps_what_is_recent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
