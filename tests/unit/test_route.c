#include "route_rig.h"

#include "route/path.h"

UNIT_TEST(least_requests_fills_the_gaps_and_round_robin_does_not)
{
    struct rig *rig = *state;
    assert_string_equal(choose(rig, "m", NULL, 6), "abcabc");
    release(rig, 1, 2, HEALTH_SERVED);
    assert_string_equal(choose(rig, "m", NULL, 3), "bba");
    rig->settings.policy = ROUTE_ROUND_ROBIN;
    release(rig, 0, 2, HEALTH_SERVED);
    assert_string_equal(choose(rig, "m", NULL, 4), "cbac");
}

struct contest {
    struct rig *rig;
    atomic_uint excesses;
};

static void *contend(void *context)
{
    struct contest *contest = context;
    struct rig *rig = contest->rig;
    struct route_ballot ballot = {0};
    for (int i = 0; i < 50000; i++) {
        struct router_claim claim;
        if (route_choose(rig->router, &rig->request, &ballot, &claim)) {
            contest->excesses += router_active(rig->router, claim.row) > 1;
            router_release(rig->router, &claim, HEALTH_SERVED, rig->request.now_us);
        }
    }
    route_ballot_free(&ballot);
    return NULL;
}

UNIT_TEST(threads_that_choose_at_once_do_not_take_the_same_place)
{
    struct rig *rig = *state;
    choose(rig, "m", "active_requests < 1", 0);
    struct contest contest = {rig};
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, contend, &contest), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(contest.excesses, 0);
}

UNIT_TEST(the_sick_and_the_tried_are_passed_over)
{
    struct rig *rig = *state;
    rig->instances[0].healthy = false;
    route_tried_add(&rig->tried, 1);
    route_tried_add(&rig->tried, 66);
    assert_string_equal(choose(rig, "m", NULL, 2), "cc");
    rig->instances[1].healthy = rig->instances[2].healthy = false;
    assert_string_equal(choose(rig, "m", NULL, 1), "-");
    assert_contains(rig->error.message, "none is healthy");
}

UNIT_TEST(a_model_is_unknown_only_once_the_instances_have_spoken)
{
    struct rig *rig = *state;
    assert_string_equal(choose(rig, "M", NULL, 1), "");
    assert_int_equal(rig->error.code, ERROR_NOT_FOUND);
    assert_contains(rig->error.message, "did you mean 'm'");
    for (uint32_t row = 0; row < 3; row++)
        rig->instances[row] = (struct route_instance){.row = row, .tried = true};
    assert_string_equal(choose(rig, "m", NULL, 1), "");
    assert_int_equal(rig->error.code, ERROR_UNAVAILABLE);
}

UNIT_TEST(a_route_renames_and_the_clients_order_comes_first)
{
    static char *const models[] = {"base", "coder"};
    struct rig *rig = *state;
    size_t offset;
    rig->route = resreq_compile(SLICE("select(llm_score_code > 50) order(llm_score_code)"),
                                rig->ontology, &offset, &rig->error);
    rig->instances[2].models = models;
    rig->instances[2].model_count = 2;
    set(rig, "llm_score_code", 40, 90, 70);
    set(rig, "llm_score_math", 99, 10, 20);
    assert_string_equal(choose(rig, "coder", NULL, 2), "bb");
    assert_string_equal(rig->last->rename, "m");
    assert_string_equal(choose(rig, "coder", "order(llm_score_math)", 1), "c");
    assert_null(rig->last->rename);
    assert_string_equal(choose(rig, "coder", "llm_score_math > 50", 1), "-");
    assert_contains(rig->error.message, "3 healthy, 1 not selected by the route's resreq, 2 not");
}

UNIT_TEST(a_resreq_sees_live_counts)
{
    assert_string_equal(choose(*state, "m", "active_requests < 2", 7), "abcabc-");
}

UNIT_TEST(a_scraped_queue_grows_by_what_was_sent_since)
{
    struct rig *rig = *state;
    set(rig, "queue_depth", 0, 2, NAN);
    assert_string_equal(choose(rig, "m", "order(queue_depth)", 6), "aababa");
}

UNIT_TEST(a_scrape_never_hides_the_gateways_own_requests)
{
    struct rig *rig = *state;
    rig->instances[1].healthy = rig->instances[2].healthy = false;
    choose(rig, "m", NULL, 10);
    rig->instances[0].active_at_scrape = 10;
    set(rig, "queue_depth", 0, 0, 0);
    set(rig, "running_requests", 3, 0, 0);
    assert_string_equal(choose(rig, "m", "queue_depth == 7 && running_requests == 10", 1), "a");
    /* Requests that the engine says are running do not count as queued. */
    rig->instances[0].active_at_scrape = 11;
    set(rig, "running_requests", 11, 0, 0);
    assert_string_equal(choose(rig, "m", "queue_depth == 0", 2), "a-");
}

UNIT_TEST(the_cache_is_bounded_and_keeps_what_is_in_use)
{
    struct rig *rig = *state;
    struct slice text = SLICE("order(queue_depth)");
    const struct resreq *kept =
        route_resreq_cache_get(&rig->cache, text, rig->ontology, &rig->error);
    for (int i = 0; i < 3 * ROUTE_RESREQ_CACHE_SIZE; i++) {
        rig->trace.size = 0;
        buffer_printf(&rig->trace, "queue_depth < %d", i);
        assert_non_null(route_resreq_cache_get(&rig->cache, buffer_slice(&rig->trace),
                                               rig->ontology, &rig->error));
        assert_ptr_equal(route_resreq_cache_get(&rig->cache, text, rig->ontology, &rig->error),
                         kept);
    }
    assert_int_equal(rig->cache.by_text.count, ROUTE_RESREQ_CACHE_SIZE);
    assert_null(
        route_resreq_cache_get(&rig->cache, SLICE("rusage[mem=1]"), rig->ontology, &rig->error));
    assert_contains(rig->error.message, "rusage has no meaning");
}

UNIT_TEST(paths_are_classified)
{
    static const struct {
        const char *text;
        enum route_path_kind kind;
    } cases[] = {
        {"/v1/chat/completions/", ROUTE_PATH_INFERENCE},
        {"/v1/messages/count_tokens", ROUTE_PATH_INFERENCE},
        {"/v2/models/my-lora-v1.5/generate", ROUTE_PATH_INFERENCE},
        {"/v1/%72erank", ROUTE_PATH_INFERENCE},
        {"/v1/load_lora_adapter", ROUTE_PATH_ADMINISTRATION},
        {"/v1/%4cOAD_lora_adapter", ROUTE_PATH_ADMINISTRATION},
        {"/v1/lora-adapters", ROUTE_PATH_ADMINISTRATION},
        {"/v1/slots/0", ROUTE_PATH_ADMINISTRATION},
        {"/v1/models/unload", ROUTE_PATH_ADMINISTRATION},
        {"/v1/models/unload/", ROUTE_PATH_ADMINISTRATION},
        {"/v2/repository/models/m/load", ROUTE_PATH_ADMINISTRATION},
        {"/v2/models/m/trace/setting", ROUTE_PATH_ADMINISTRATION},
        {"/sleep", ROUTE_PATH_UNKNOWN},
        {"/v1/", ROUTE_PATH_UNKNOWN},
        {"/v1/../x", ROUTE_PATH_UNKNOWN},
        {"/v1/%2e%2E/x", ROUTE_PATH_UNKNOWN},
        {"/v1/a%2f..%2f..%2fx", ROUTE_PATH_UNKNOWN},
        {"/v1/%252e%252e/x", ROUTE_PATH_UNKNOWN},
        {"/v1/..;/x", ROUTE_PATH_UNKNOWN},
        {"/v1/..\\x", ROUTE_PATH_UNKNOWN},
        {"/v1//x", ROUTE_PATH_UNKNOWN},
        {"/v1/x%00", ROUTE_PATH_UNKNOWN},
        {"/v1/x%", ROUTE_PATH_UNKNOWN},
    };
    struct route_path path;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        route_path_classify(slice_of(cases[i].text), false, &path);
        if (path.kind != cases[i].kind)
            fail_msg("%s is of kind %d", cases[i].text, path.kind);
    }
    route_path_classify(SLICE("/v1/models/org%2Fa/b"), true, &path);
    assert_int_equal(path.kind, ROUTE_PATH_MODEL);
    assert_true(slice_is(path.model, "org/a/b"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(least_requests_fills_the_gaps_and_round_robin_does_not),
        RIG_TEST(threads_that_choose_at_once_do_not_take_the_same_place),
        RIG_TEST(the_sick_and_the_tried_are_passed_over),
        RIG_TEST(a_model_is_unknown_only_once_the_instances_have_spoken),
        RIG_TEST(a_route_renames_and_the_clients_order_comes_first),
        RIG_TEST(a_resreq_sees_live_counts),
        RIG_TEST(a_scraped_queue_grows_by_what_was_sent_since),
        RIG_TEST(a_scrape_never_hides_the_gateways_own_requests),
        RIG_TEST(the_cache_is_bounded_and_keeps_what_is_in_use),
        RIG_TEST(paths_are_classified),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
