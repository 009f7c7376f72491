#include "schedule_rig.h"

#include "config/graft.h"
#include "federate/census.h"
#include "federate/offer.h"
#include "federate/synopsis.h"

/* What it returns lasts until the next call with that buffer. */
static struct slice packed(struct buffer *room, const char *text)
{
    char *json = text_copy(text);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    room->size = 0;
    assert_true(msgpack_from_json(room, slice_of(json), &(struct error){0}));
    free(json);
    return buffer_slice(room);
}

static const char *hear(struct rig *rig, int64_t id, const char *news)
{
    struct buffer room = {0};
    trip_hear(&rig->scheduler, scheduler_find(&rig->scheduler, id), packed(&room, news),
              rig->now_ms);
    buffer_free(&room);
    return rig_step(rig);
}

/* Job 1 takes both GPUs, and job 2, which needs one, goes to west. */
static struct job *send_abroad(struct rig *rig, const char *fields)
{
    ARRAY_PUSH(&rig->governance.overflowing, "/");
    rig_submit(rig, "'gpus': 2");
    rig_submit(rig, fields);
    struct job *job = scheduler_find(&rig->scheduler, 2);
    trip_depart(&rig->scheduler, job, "west", 7, false, rig->now_ms);
    rig_step(rig);
    return job;
}

RIG_TEST(a_job_abroad_starts_here_only_once_the_peer_has_refused_it)
{
    send_abroad(rig, "'gpus': 1, 'wait_limit': '1h'");
    assert_null(strstr(rig_exit(rig, "a", ID(1, 1, 0), 0), "launch"));
    assert_null(strstr(hear(rig, 2, "{'id': '8', 'state': 'waiting'}"), "launch"));
    assert_non_null(strstr(hear(rig, 2, "{'id': '8', 'state': 'refused'}"), "launch 2.1.0 on a"));
}

RIG_TEST(a_job_abroad_ends_as_it_did_there_whatever_its_wait_limit)
{
    struct job *job = send_abroad(rig, "'gpus': 1, 'wait_limit': '1s'");
    hear(rig, 2, "{'id': '8', 'state': 'running', 'attempt': 2}");
    rig_pass(rig, 5000);
    assert_int_equal(trip_shown_state(job), JOB_RUNNING);
    assert_string_equal(hear(rig, 2, "{'state': 'failed', 'attempt': 2, 'exit_code': 7}"),
                        "2 failed");
    assert_int_equal(job->exit_code, 7);
    assert_int_equal(trip_shown_attempt(job), 2);
}

RIG_TEST(a_job_that_is_given_up_runs_again_and_says_so)
{
    struct job *job = send_abroad(rig, "'gpus': 1");
    rig_exit(rig, "a", ID(1, 1, 0), 0);
    trip_give_up(&rig->scheduler, job, "which fell silent", true, rig->now_ms);
    assert_non_null(strstr(rig_step(rig), "launch 2.2.0 on a"));
    assert_non_null(strstr(rig_why(rig, 2), "attempt 1 was given up at west"));
}

RIG_TEST(a_job_that_must_not_overlap_fails_instead)
{
    struct job *job = send_abroad(rig, "'gpus': 1, 'overlap': false");
    trip_give_up(&rig->scheduler, job, "which fell silent", true, rig->now_ms);
    assert_string_equal(rig_step(rig), "2 failed");
    assert_non_null(strstr(rig_why(rig, 2), "it may have run there, and may still"));
}

RIG_TEST(a_job_from_a_peer_goes_no_further)
{
    const struct overflow_settings settings = {"here"};
    ARRAY_PUSH(&rig->governance.overflowing, "/");
    rig_submit(rig, "'gpus': 2");
    rig_submit(rig, "'gpus': 1");
    rig_submit(rig, "'gpus': 1");
    scheduler_find(&rig->scheduler, 2)->origin.cluster = text_copy("east");
    job_ids due = {0};
    offer_list_due(&rig->scheduler, &settings, rig->now_ms, &due);
    assert_int_equal(due.count, 1);
    assert_int_equal(due.items[0], 3);
    ARRAY_FREE(&due);
}

static void ignore(void *context, const struct scheduler *scheduler, int64_t first, int64_t count)
{
    (void)context, (void)scheduler, (void)first, (void)count;
}

RIG_TEST(a_peer_vouches_only_for_the_jobs_that_it_remembers)
{
    rig->governance.keep_for_ms = 1000;
    for (int i = 0; i < 3; i++)
        rig_submit(rig, "");
    assert_true(offer_remembers_since(&rig->scheduler, 0));
    rig_exit(rig, "a", ID(2, 1, 0), 0);
    rig_pass(rig, 120000);
    rig->scheduler.retention.told_until_ms = rig->now_ms;
    retention_sweep(&rig->scheduler, rig->now_ms, ignore, NULL);
    assert_null(scheduler_find(&rig->scheduler, 2));
    for (int64_t mark = -1; mark <= 4; mark++)
        assert_int_equal(offer_remembers_since(&rig->scheduler, mark), mark == 2 || mark == 3);
}

RIG_TEST(a_summary_leaves_out_a_list_that_grows_with_the_hosts)
{
    for (int i = 0; i < 300; i++) {
        char name[32];
        snprintf(name, sizeof(name), "region-%d", i);
        ontology_pin(rig->ontology, rig_machine(rig, name)->entity,
                     schema_builtin(rig->schema, "region"), value_string(name));
    }
    struct buffer summary = {0};
    synopsis_encode(&rig->scheduler, &summary);
    assert_int_equal(msgpack_get(buffer_slice(&summary), "cluster_regions").size, 0);
    assert_true(msgpack_number(msgpack_get(buffer_slice(&summary), "cluster_gpus_free"), 0) == 2);
    buffer_free(&summary);
}

RIG_TEST(the_best_peer_has_room_and_is_where_the_request_may_be)
{
    static const char *const summaries[] = {
        "{'cluster_cpus_free': 9, 'cluster_gpus_free': 8, 'cluster_waiting': 5, 'cluster_regions': "
        "'us'}",
        "{'cluster_cpus_free': 9, 'cluster_gpus_free': 4, 'cluster_waiting': 1, 'cluster_regions': "
        "'ap,eu'}",
        "{'cluster_cpus_free': 9, 'cluster_gpus_free': 1, 'cluster_waiting': 0}",
    };
    struct peer_settings peers[] = {{"a"}, {"b"}, {"c"}};
    struct overflow_settings settings = {"here", {peers, COUNT_OF(peers)}};
    struct atlas *atlas = atlas_create(&settings, rig->schema);
    struct buffer room = {0};
    for (int i = 0; i < 3; i++) {
        peers[i].is_sent_work = true;
        peers[i].most_jobs = 1;
        atlas_hear(atlas, i, packed(&room, summaries[i]), 1);
    }
    struct request request;
    request_init(&request);
    request.gpu_milli = 2000;
    assert_int_equal(atlas_choose(atlas, &request, 0, true), 0);
    settings.resreq = resreq_compile(SLICE("order(cluster_waiting)"), rig->ontology, &(size_t){0},
                                     &(struct error){0});
    assert_int_equal(atlas_choose(atlas, &request, 0, false), 1);
    atlas_count(atlas, 1, 1);
    assert_int_equal(atlas_choose(atlas, &request, 0, true), 0);
    ARRAY_PUSH(&spec_edit(&request.spec)->security.regions, text_copy("eu"));
    assert_int_equal(atlas_barred(atlas, &request), 1);
    assert_int_equal(atlas_choose(atlas, &request, 0, true), ATLAS_NONE);
    assert_int_equal(atlas_choose(atlas, &request, 0, false), 2);
    atlas_lose(atlas, 2, "it is gone");
    assert_int_equal(atlas_choose(atlas, &request, 0, false), ATLAS_NONE);
    request_free(&request);
    buffer_free(&room);
    resreq_destroy(settings.resreq);
    atlas_destroy(atlas);
}

static struct consumer *add_owner(struct governance *governance, const char *path, int64_t milli)
{
    struct consumer *consumer =
        consumer_tree_add(governance->consumers, slice_of(path), &(struct error){0});
    consumer->policy.stated |= 1U << POLICY_OWN;
    ARRAY_PUSH(&consumer->policy.own.list, (struct amount){ASSET_GPU, false, milli});
    return consumer;
}

RIG_TEST(use_elsewhere_spends_a_guarantee_but_not_a_siblings)
{
    struct governance tree;
    governance_init(&tree);
    const struct consumer *lab = add_owner(&tree, "/lab", 2000);
    const struct consumer *a = add_owner(&tree, "/lab/a", 1000),
                          *b = add_owner(&tree, "/lab/b", 1000);
    scheduler_govern(&rig->scheduler, &tree, rig->now_ms);
    rig_step(rig);
    struct buffer room = {0};
    struct census_return told = {packed(
        &room, "[['default', '/lab/a', 5000, 0, 0], ['default', '/gone', 1, 1, 1], ['x'], 3]")};
    const struct accounts *accounts = &rig->scheduler.boards[0].accounts;
    assert_true(census_enter(&rig->scheduler, &told, 1, rig->now_ms));
    assert_int_equal(accounts_of(accounts, a)->terms.own.of[ASSET_GPU], 0);
    assert_int_equal(accounts_of(accounts, b)->terms.own.of[ASSET_GPU], 1000);
    assert_int_equal(accounts_of(accounts, lab)->terms.own.of[ASSET_GPU], 1000);
    assert_true(census_enter(&rig->scheduler, NULL, 0, rig->now_ms));
    assert_int_equal(accounts_of(accounts, a)->terms.own.of[ASSET_GPU], 1000);
    assert_false(census_enter(&rig->scheduler, NULL, 0, rig->now_ms));
    buffer_free(&room);
    scheduler_govern(&rig->scheduler, &rig->governance, rig->now_ms);
    governance_free(&tree);
}

static void a_graft_moves_the_tree_and_nothing_else(void **state)
{
    (void)state;
    struct slice head = SLICE("elim_dirs: [/theirs]\nconsumers:\n  /a: {own: {gpu: 50%}}\n  /b:\n"
                              "plans: {night: {from: 20:00, days: [mon, \"\xc3\xa9\\\"\"]}}\n");
    struct buffer tree = {0}, text = {0}, again = {0};
    struct error error;
    assert_true(graft_cut(head, &tree, &error));
    assert_true(
        graft_join(SLICE("consumers: {/c: {}}\nlost_after: 1m # ours\n"), head, &text, &error));
    assert_string_equal(buffer_text(&text),
                        "lost_after: 1m\nconsumers:\n  /a: {own: {gpu: 50%}}\n  /b: null\nplans:\n"
                        "  night: {from: \"20:00\", days: [mon, \"\\U000000E9\\\"\"]}\n");
    assert_true(graft_cut(buffer_slice(&text), &again, &error));
    assert_string_equal(buffer_text(&again), buffer_text(&tree));
    buffer_free(&tree);
    buffer_free(&text);
    buffer_free(&again);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_HOST(a_job_abroad_starts_here_only_once_the_peer_has_refused_it),
        WITH_HOST(a_job_abroad_ends_as_it_did_there_whatever_its_wait_limit),
        WITH_HOST(a_job_that_is_given_up_runs_again_and_says_so),
        WITH_HOST(a_job_that_must_not_overlap_fails_instead),
        WITH_HOST(a_job_from_a_peer_goes_no_further),
        WITH_HOST(a_peer_vouches_only_for_the_jobs_that_it_remembers),
        WITH_HOST(a_summary_leaves_out_a_list_that_grows_with_the_hosts),
        WITH_HOST(the_best_peer_has_room_and_is_where_the_request_may_be),
        WITH_HOST(use_elsewhere_spends_a_guarantee_but_not_a_siblings),
        cmocka_unit_test(a_graft_moves_the_tree_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
