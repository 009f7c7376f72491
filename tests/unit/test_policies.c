/* The cost and weighted policies, and what is learned from outcomes, in virtual time. */
#include "route_rig.h"

enum {
    SECOND = 1000000
};

/* The next requests carry a prompt of `size` bytes, all of them `letter`. */
static void say(struct rig *rig, uint32_t letter, size_t size)
{
    char *text = memory_alloc(size);
    for (size_t i = 0; i < size; i++)
        text[i] = (char)(letter >> i % 4 * 8);
    route_prompt_hash(&rig->prompt, &(struct route_body){.parts[ROUTE_PART_TALK] = {text, size}},
                      SLICE("m"));
    free(text);
}

static struct rig *under(void **state, enum route_policy policy)
{
    struct rig *rig = *state;
    rig->settings.policy = policy;
    return rig;
}

/* One request that is served before the next comes. */
static char serve(struct rig *rig, const char *resreq)
{
    char chosen = choose(rig, "m", resreq, 1)[0];
    router_release(rig->router, &rig->claims[--rig->claim_count], HEALTH_SERVED,
                   rig->request.now_us);
    return chosen;
}

static void review(struct rig *rig, int64_t later_us)
{
    struct router_news news[RIG_ROWS];
    struct route_ids ids = route_ids_of(rig->schema);
    for (uint32_t row = 0; row < RIG_ROWS; row++)
        news[row] = route_news_of(rig->ontology, &ids, row, rig->instances[row].healthy);
    router_review(rig->router, news, 1000 * rig->settings.stall_after_ms,
                  rig->request.now_us += later_us);
}

/* One stream, whose first token comes at `speed` bytes a microsecond with `cached` bytes free. */
static char stream(struct rig *rig, const char *resreq, const double speeds[RIG_ROWS],
                   size_t cached)
{
    rig->request.shows_first_token = true;
    char chosen = choose(rig, "m", resreq, 1)[0];
    struct router_claim *claim = &rig->claims[--rig->claim_count];
    rig->request.now_us += (int64_t)((double)(rig->prompt.size - cached) / speeds[claim->row]);
    router_note_first_token(rig->router, claim, rig->request.now_us);
    router_release(rig->router, claim, HEALTH_SERVED, rig->request.now_us);
    return chosen;
}

UNIT_TEST(a_conversation_stays_with_its_cache_until_the_queue_costs_more)
{
    struct rig *rig = under(state, ROUTE_COST);
    set(rig, "llm_score_code", 1, 2, 3);
    say(rig, 'x', 20000);
    assert_int_equal(serve(rig, "llm_score_code == 2"), 'b');
    say(rig, 'y', 40000);
    choose(rig, "m", "llm_score_code == 2", 1);
    say(rig, 'x', 21000);
    assert_string_equal(choose(rig, "m", NULL, 1), "b");
    say(rig, 'z', 40000);
    choose(rig, "m", "llm_score_code == 2", 1);
    say(rig, 'x', 22000);
    assert_string_equal(choose(rig, "m", NULL, 1), "a");
}

UNIT_TEST(a_shared_system_prompt_does_not_herd)
{
    struct rig *rig = under(state, ROUTE_COST);
    say(rig, 's', 2048);
    choose(rig, "m", NULL, 90);
    for (uint32_t row = 0; row < RIG_ROWS; row++)
        assert_in_range(router_active(rig->router, row), 25, 35);
}

UNIT_TEST(speed_is_learned_and_the_fastest_is_preferred)
{
    static const double speeds[] = {0.01, 0.01, 0.2};
    struct rig *rig = under(state, ROUTE_COST);
    set(rig, "llm_score_code", 1, 2, 3);
    for (uint32_t i = 1; i <= 60; i++) {
        say(rig, i, 50000);
        stream(rig,
               i % 3 ? i % 3 == 1 ? "llm_score_code == 1" : "llm_score_code == 2"
                     : "llm_score_code == 3",
               speeds, 0);
    }
    for (uint32_t row = 0; row < RIG_ROWS; row++)
        assert_float_equal(speeds[row] * prefill_slowness(&rig->router->rows[row].prefill.outlook),
                           1, 0.1);
    say(rig, 'n', 50000);
    assert_int_equal(serve(rig, NULL), 'c');
}

UNIT_TEST(a_caches_size_is_learned_from_hits_that_do_not_come)
{
    enum {
        SIZE = 50000,
        ROOM = 20,
        TALKS = 100
    };
    static const double speeds[RIG_ROWS] = {0.04};
    struct rig *rig = under(state, ROUTE_COST);
    rig->instances[1].healthy = rig->instances[2].healthy = false;
    int last_use[TALKS] = {0};
    uint32_t random = 1;
    for (int step = 1; step < 600; step++) {
        random = random * 1664525 + 1013904223;
        uint32_t talk = (random >> 8) % TALKS;
        int used_since = 0;
        for (size_t other = 0; other < TALKS; other++)
            used_since += last_use[other] > last_use[talk];
        say(rig, talk + 1, SIZE);
        stream(rig, NULL, speeds, last_use[talk] && used_since < ROOM ? SIZE - 1000 : 0);
        last_use[talk] = step;
    }
    assert_float_equal(prefill_capacity(&rig->router->rows[0].prefill) / (ROOM * SIZE), 1, 0.4);
}

UNIT_TEST(a_restart_empties_the_cache_but_a_lost_connection_does_not)
{
    struct rig *rig = under(state, ROUTE_COST);
    set(rig, "server_started_at", 100, 100, 100);
    review(rig, 0);
    say(rig, 'x', 20000);
    assert_int_equal(serve(rig, NULL), 'a');
    rig->instances[0].healthy = false;
    review(rig, SECOND);
    rig->instances[0].healthy = true;
    review(rig, SECOND);
    assert_int_equal(serve(rig, NULL), 'a');
    set(rig, "server_started_at", 200, 100, 100);
    review(rig, SECOND);
    assert_int_equal(serve(rig, NULL), 'b');
}

UNIT_TEST(a_full_kv_cache_and_other_gateways_requests_count)
{
    struct rig *rig = under(state, ROUTE_COST);
    say(rig, 'x', 100);
    set(rig, "kv_cache_usage_pct", 96, 50, NAN);
    set(rig, "running_requests", 0, 6, NAN);
    assert_string_equal(choose(rig, "m", NULL, 3), "ccc");
}

UNIT_TEST(each_scorer_decides_when_it_alone_has_weight)
{
    static char *const with_adapter[] = {"base", "m"};
    struct rig *rig = under(state, ROUTE_WEIGHTED);
    set(rig, "llm_score_code", 1, 2, 3);
    say(rig, 'x', 5000);
    rig->request.session = UINT64_C(0x1234567812345678);
    choose(rig, "m", "llm_score_code == 2", 1); /* b: the session, the prefix, and a request */
    set(rig, "queue_depth", 5, 9, 5);
    set(rig, "gpu_util", 99, 0, 80);
    set(rig, "kv_cache_usage_pct", 70, 60, 10);
    set(rig, "lora_max", 1, 1, 1);
    for (uint32_t row = 0; row < RIG_ROWS; row++) {
        rig->instances[row].models = with_adapter;
        rig->instances[row].model_count = 2;
        ontology_pin(rig->ontology, (struct entity){ENTITY_INSTANCE, row},
                     schema_builtin(rig->schema, "lora_running"),
                     value_string(row == 2 ? "x, m" : "x"));
    }
    static const struct {
        enum route_scorer scorer;
        uint32_t winner;
    } cases[] = {{ROUTE_SCORER_LOAD, 2},   {ROUTE_SCORER_SESSION, 1},
                 {ROUTE_SCORER_PREFIX, 1}, {ROUTE_SCORER_KV_CACHE, 2},
                 {ROUTE_SCORER_LORA, 2},   {ROUTE_SCORER_ACTIVE_REQUESTS, 0},
                 {ROUTE_SCORER_LATENCY, 0}};
    choose(rig, "m", NULL, 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        memset(rig->settings.weights, 0, sizeof(rig->settings.weights));
        rig->settings.weights[cases[i].scorer] = 1;
        route_vote(rig->router, &rig->request, &rig->ballot);
        assert_int_equal(rig->ballot.winner->member->row, cases[i].winner);
        assert_true(rig->ballot.winner->cost < fmax(rig->ballot.candidates.items[0].cost,
                                                    rig->ballot.candidates.items[1].cost));
    }
}

UNIT_TEST(a_resource_scores_by_its_direction_and_unknown_is_a_half)
{
    struct rig *rig = under(state, ROUTE_WEIGHTED);
    memset(rig->settings.weights, 0, sizeof(rig->settings.weights));
    ARRAY_PUSH(&rig->settings.resource_weights,
               (struct route_resource_weight){schema_builtin(rig->schema, "ttft_p95"), 2});
    set(rig, "ttft_p95", 900, NAN, 100);
    assert_string_equal(choose(rig, "m", NULL, 1), "c");
    for (size_t row = 0; row < RIG_ROWS; row++)
        assert_float_equal(rig->ballot.candidates.items[row].cost, -(double)row, 0);
}

UNIT_TEST(new_prompts_take_turns_under_no_hit_lru)
{
    struct rig *rig = under(state, ROUTE_WEIGHTED);
    char order[8] = "";
    for (uint32_t i = 0; i < 7; i++) {
        say(rig, i == 3 ? 1 : i + 1, 1000); /* the fourth is a hit, which uses nobody's turn */
        order[i] = serve(rig, NULL);
    }
    assert_string_equal(order, "abcaabc");
}

UNIT_TEST(a_breaker_opens_lets_one_request_try_and_closes_with_a_slow_start)
{
    struct rig *rig = *state;
    rig->instances[2].healthy = false;
    choose(rig, "m", NULL, 10);
    release(rig, 0, 4, HEALTH_FAILED);
    assert_string_equal(choose(rig, "m", NULL, 1), "a");
    release(rig, 0, 2, HEALTH_FAILED);
    assert_string_equal(choose(rig, "m", NULL, 2), "bb");
    rig->request.now_us += SECOND;
    assert_string_equal(choose(rig, "m", NULL, 2), "ab");
    release(rig, 0, 1, HEALTH_FAILED);
    rig->request.now_us += SECOND;
    assert_string_equal(choose(rig, "m", NULL, 1), "b");
    rig->request.now_us += SECOND;
    assert_string_equal(choose(rig, "m", NULL, 1), "a");
    release(rig, 0, 1, HEALTH_SERVED);
    assert_string_equal(choose(rig, "m", NULL, 2), "ab");
    rig->request.now_us += 15 * SECOND; /* half way, so it may have half of b's ten */
    assert_string_equal(choose(rig, "m", NULL, 6), "aaaaab");
}

UNIT_TEST(busy_replies_and_client_errors_open_no_breaker_and_the_last_instance_is_kept)
{
    struct rig *rig = *state;
    rig->instances[1].healthy = rig->instances[2].healthy = false;
    choose(rig, "m", NULL, 30);
    release(rig, 0, 10, HEALTH_NO_VERDICT);
    release(rig, 0, 10, HEALTH_REFUSED);
    assert_string_equal(choose(rig, "m", NULL, 1), "w");
    rig->request.now_us += SECOND / 4;
    assert_int_equal(health_standing(&rig->router->rows[0].health, rig->request.now_us),
                     HEALTH_READY);
    release(rig, 0, 10, HEALTH_FAILED);
    assert_string_equal(choose(rig, "m", NULL, 1), "a");
}

UNIT_TEST(an_engine_whose_counters_stand_still_with_work_is_passed_over)
{
    struct rig *rig = *state;
    set(rig, "running_requests", 4, 4, 0);
    set(rig, "output_tokens_total", 50, 50, 50);
    review(rig, 0);
    set(rig, "output_tokens_total", 50, 60, 50);
    review(rig, 31 * SECOND);
    assert_string_equal(choose(rig, "m", NULL, 4), "bcbc");
    set(rig, "output_tokens_total", 51, 70, 50);
    review(rig, SECOND);
    assert_string_equal(choose(rig, "m", NULL, 1), "a");
}

UNIT_TEST(requests_wait_only_when_every_instance_is_full_by_its_own_word_or_cap)
{
    struct rig *rig = *state;
    set(rig, "queue_depth", 0, 0, 0);
    assert_null(strchr(choose(rig, "m", NULL, 90), 'w')); /* however far the corrections go */
    set(rig, "queue_depth", 16, 1, 0);
    set(rig, "kv_cache_usage_pct", 0, 99, 0);
    rig->instances[2].max_requests = 31;
    assert_string_equal(choose(rig, "m", NULL, 4), "cwww");
    rig->request.is_urgent = true;
    assert_string_equal(choose(rig, "m", NULL, 3), "aba");
}

UNIT_TEST(retries_are_held_to_a_fifth_of_requests)
{
    struct rig *rig = *state;
    review(rig, 0);
    while (router_spend_retry(rig->router))
        ;
    choose(rig, "m", NULL, 100);
    review(rig, SECOND / 10);
    int retries = 0;
    while (router_spend_retry(rig->router))
        retries++;
    assert_int_equal(retries, 100 / 5 + 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_conversation_stays_with_its_cache_until_the_queue_costs_more),
        RIG_TEST(a_shared_system_prompt_does_not_herd),
        RIG_TEST(speed_is_learned_and_the_fastest_is_preferred),
        RIG_TEST(a_caches_size_is_learned_from_hits_that_do_not_come),
        RIG_TEST(a_restart_empties_the_cache_but_a_lost_connection_does_not),
        RIG_TEST(a_full_kv_cache_and_other_gateways_requests_count),
        RIG_TEST(each_scorer_decides_when_it_alone_has_weight),
        RIG_TEST(a_resource_scores_by_its_direction_and_unknown_is_a_half),
        RIG_TEST(new_prompts_take_turns_under_no_hit_lru),
        RIG_TEST(a_breaker_opens_lets_one_request_try_and_closes_with_a_slow_start),
        RIG_TEST(busy_replies_and_client_errors_open_no_breaker_and_the_last_instance_is_kept),
        RIG_TEST(an_engine_whose_counters_stand_still_with_work_is_passed_over),
        RIG_TEST(requests_wait_only_when_every_instance_is_full_by_its_own_word_or_cap),
        RIG_TEST(retries_are_held_to_a_fifth_of_requests),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
