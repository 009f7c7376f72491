/* How the engines' own account of their caches enters a vote, and how tokens are asked for. */
#include "route_rig.h"

#include "route/handshake.h"
#include "route/tokenize.h"

#define UNKNOWN SIZE_MAX

static bool count_held(const void *context, const struct route_request *request,
                       const struct route_member *member, size_t *held)
{
    (void)request;
    *held = ((const size_t *)context)[member->row];
    return *held != UNKNOWN;
}

static uint32_t cached_on(const struct rig *rig, size_t row)
{
    return rig->ballot.candidates.items[row].cached_bytes;
}

static void exact_counts_replace_the_guess_once_events_are_due(void **state)
{
    struct rig *rig = *state;
    char talk[4096];
    memset(talk, 'x', sizeof(talk));
    route_prompt_hash(&rig->prompt,
                      &(struct route_body){.parts[ROUTE_PART_TALK] = {talk, sizeof(talk)}},
                      SLICE("m"));
    rig->settings.policy = ROUTE_COST;
    for (size_t row = 0; row < RIG_ROWS; row++)
        rig->instances[row].is_tracked = true;
    struct recent *recent = recent_create();
    assert_string_equal(choose(rig, "m", NULL, 1), "a");
    recent_insert(recent, 0, &rig->prompt, rig->request.now_us);
    release(rig, 0, 1, HEALTH_SERVED);

    size_t held[] = {0, 250, UNKNOWN};
    rig->request.exact = (struct route_exact){1000, count_held, held, recent};
    rig->request.now_us += RECENT_US / 2;
    route_vote(rig->router, &rig->request, &rig->ballot);
    assert_int_equal(cached_on(rig, 0), 4096);
    assert_int_equal(cached_on(rig, 1), 1024);
    assert_int_equal(cached_on(rig, 2), 0);

    rig->request.now_us += RECENT_US;
    route_vote(rig->router, &rig->request, &rig->ballot);
    assert_int_equal(cached_on(rig, 0), 0);
    assert_int_equal(rig->ballot.winner->member->row, 1);

    held[0] = UNKNOWN;
    route_vote(rig->router, &rig->request, &rig->ballot);
    assert_int_equal(cached_on(rig, 0), 4096);
    recent_destroy(recent);
}

UNIT_TEST(tokens_are_asked_for_only_when_they_would_be_right)
{
    static const struct {
        const char *members;
        const char *asked;
    } cases[] = {
        {"\"prompt\":\"hi\",\"max_tokens\":3,\"documents\":null",
         "{\"prompt\":\"hi\",\"model\":\"n\"}"},
        {"\"tools\":[1],\"messages\":[\"an \\\"image_url\\\"\"]",
         "{\"messages\":[\"an \\\"image_url\\\"\"],\"tools\":[1],\"model\":\"n\"}"},
        {"\"messages\":[{\"type\":\"image_url\"}]", ""},
        {"\"messages\":[],\"reasoning_effort\":\"low\"", ""},
        {"\"prompt\":[\"a\",\"b\"]", ""},
        {"\"prompt\":null", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer bytes = {0}, out = {0};
        struct route_body body;
        buffer_printf(&bytes, "{\"model\":\"m\",%s}", cases[i].members);
        assert_true(route_body_read(buffer_slice(&bytes), SLICE(""), &body, &(struct error){0}));
        bool asks = route_tokenize_ask(&out, buffer_slice(&bytes), &body, SLICE("\"n\""));
        assert_int_equal(asks, cases[i].asked[0] != '\0');
        assert_string_equal(buffer_text(&out), cases[i].asked);
        buffer_free(&bytes);
        buffer_free(&out);
    }
}

UNIT_TEST(a_bootstrap_host_in_ipv6_has_brackets_and_a_room_fits_63_bits)
{
    struct handshake_terms terms = {0};
    struct buffer out = {0};
    handshake_sglang_agree(&terms, "::1", 8998, UINT64_MAX);
    handshake_sglang_ask(&out, SLICE("{}"), SLICE("\"m\""), &terms);
    assert_string_equal(buffer_text(&out),
                        "{\"model\":\"m\",\"bootstrap_host\":\"[::1]\",\"bootstrap_port\":8998,"
                        "\"bootstrap_room\":4611686018427387903}");
    buffer_free(&out);
    handshake_terms_free(&terms);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(exact_counts_replace_the_guess_once_events_are_due),
        cmocka_unit_test(tokens_are_asked_for_only_when_they_would_be_right),
        cmocka_unit_test(a_bootstrap_host_in_ipv6_has_brackets_and_a_room_fits_63_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
