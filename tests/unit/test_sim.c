/* Reading scenarios, and the simulator's own books. tests/e2e/test_sim.py has how they play. */
#include "unit.h"

#include "../memory_files.h"
#include "base/text.h"
#include "sim/chart.h"
#include "sim/page.h"

#define SITE "hosts: {'n[1-2]': {cpus: 8, gpus: 4}}\nconsumers: {/a: {}, /b: {own: {gpu: 4}}}\n"
#define SPEC(text) "spec: {workload: {execution_model: {job: {structure: " text "}}}}"

static struct config *read_text(const char *text, struct error *error)
{
    return memory_files_config(slice_of(text), SLICE(""), CONFIG_SCENARIO, error);
}

static struct config *read_good(const char *text)
{
    struct error error;
    struct config *config = read_text(text, &error);
    if (!config)
        fail_msg("%s", error.message);
    return config;
}

static struct sim *play(const struct config *config)
{
    struct error error;
    struct sim *sim = sim_create(config, true);
    while (sim->ending == SIM_PLAYING)
        assert_true(sim_step(sim, &error));
    return sim;
}

UNIT_TEST(a_job_takes_the_flags_of_a_request)
{
    struct config *config =
        read_good(SITE "groups: {}\njobs: {consumer: /a, group: [default], gpus: 0.5, mem: 1GiB, "
                       "priority: high, preemptible: no, signal: USR1, copies: 3, every: 2s, "
                       "at: 1m, " SPEC("{size: 4, min_size: 2, gang_scheduled: true}") "}");
    const struct scenario_job *job = config->scenario.jobs.items;
    struct buffer flags = {0};
    request_format_flags(&job->request, &flags);
    assert_string_equal(
        buffer_text(&flags),
        "--group \"default\" --mem 1GiB --gpus 0.5 --members 4 --min-members 2 "
        "--priority 10 --signal SIGUSR1 --no-preempt --set structure.gang_scheduled=true");
    assert_int_equal(scenario_arrival_ms(job, 2), 64000);
    assert_int_equal(config->scenario.job_count, 3);
    buffer_free(&flags);
    config_destroy(config);
}

UNIT_TEST(bad_scenarios_are_refused_at_their_lines)
{
    static const char *const cases[][2] = {
        {"jobs: [{gpu: 1}]", "3:9: jobs: unknown key 'gpu'; did you mean 'gpus'?"},
        {"jobs: [{workdir: /}]", "unknown key 'workdir'"},
        {"jobs: [{gpus: 1.5}]", "3:8: jobs: gpus must be a whole number"},
        {"jobs: [~]", "this item is empty"},
        {"jobs: [{consumer: /c}]", "3:19: consumer: there is no consumer '/c'"},
        {"jobs: [{group: [default, defualt]}]", "3:26: group: there is no group 'defualt'"},
        {"jobs: [{resreq: ngpu > 1}]", "3:17: resreq: "},
        {"jobs: [{runs_for: 5}]", "needs a unit"},
        {"jobs: [{every: 1s}]", "add 'copies'"},
        {"jobs: [{labels: team=x}]", "expected 'key: value' pairs"},
        {"jobs: [{labels: {a=b: c}}]", "'a=b'"},
        {"jobs: [{copies: 1000, every: 100d}]", "limit of 100 years"},
        {"jobs: [{copies: 1000000}, {copies: 1}]", "3:36: jobs: this passes the limit of a mill"},
        {"jobs: [{spec: {hardware: {memory: {capacity: 1}}}}]",
         "3:46: hardware.memory.capacity: '1' needs a unit"},
        {"jobs: [{spec: {workload: {data: 1}}}]", "workload.data: expected 'key: value'"},
        {"jobs: [{spec: [1]}]", "expected 'key: value' pairs"},
        {"jobs: [{members: 2, " SPEC("{size: 3}") "}]", "says the same as 'members'"},
        {"jobs: [{" SPEC("{gang_scheduled: false, size: 2}") "}]", "members always start together"},
        {"events: [{host: n1, state: down}]", "'at' is missing"},
        {"events: [{at: 1s}]", "exactly one of"},
        {"events: [{at: 1s, host: n1, state: up, cancel: x}]", "exactly one of"},
        {"events: [{at: 1s, host: n1}]", "add 'state' or 'values'"},
        {"events: [{at: 1s, state: down}]", "add 'host'"},
        {"events: [{at: 1s, host: 'n[1-3]', state: down}]", "3:25: host: there is no host 'n3'"},
        {"events: [{at: 1s, host: 'n[1-99999999]', state: down}]", "16 million mentions"},
        {"events: [{at: 1s, host: n1, values: {ncpus: 2}}]", "ncpus cannot change"},
        {"jobs: {name: train}\nevents: {at: 1s, cancel: trian}", "did you mean 'train'?"},
        {"jobs: {name: j, copies: 2}\nevents: {at: 1s, cancel: j.2}", "there is no job 'j.2'"},
        {"jobs: {name: j, at: 1s}\nevents: {at: 1s, cancel: j}", "has not arrived by then"},
        {"events: {at: 1s, consumers: {/a: {shares: 2}}}", "3:35: /a: unknown key 'shares'"},
        {"events: {at: 1s, consumers: {/a: {}, /a/: {}}}", "repeats the consumer"},
        {"events:\n- {at: 2s, consumers: {/b/x: {own: {gpu: 3}}}}\n"
         "- {at: 1s, consumers: {/b/y: {own: {gpu: 3}}}}",
         "(in the event of line 4)"},
        {"jobs: {consumer: /c}\nevents: {at: 1s, consumers: {/c: {}}}", "no consumer '/c'"},
        {"jobs: {consumer: /a, copies: 2, every: 1h}\nevents: {at: 1s, consumers: {/a/x: {}}}",
         "3:18: consumer: consumer '/a' has children"},
        {"start: noon", "write it like fri 17:00"},
        {"until: 40000d", "the limit is 100 years"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        char *text = text_format(SITE "%s", cases[i][0]);
        assert_null(read_text(text, &error));
        assert_contains(error.message, cases[i][1]);
        free(text);
    }
}

UNIT_TEST(each_event_builds_on_those_before_it)
{
    struct config *config =
        read_good(SITE "plans: {weekend: {days: sat-sun, consumers: {/a: {priority: 7}}}}\n"
                       "events: [{at: 2s, consumers: {/b/: {share: 5}}},"
                       "         {at: 1s, consumers: {/a: {share: 3}, /c: {}}}]");
    const struct scenario_event *events = config->scenario.events.items;
    struct error error;
    struct scenario_policy *first = scenario_policy_next(config, NULL, &events[0], &error);
    struct scenario_policy *second = scenario_policy_next(config, first, &events[1], &error);
    scenario_policy_destroy(first);
    const struct consumer *a = consumer_tree_find(second->governance.consumers, SLICE("/a"));
    const struct consumer *b = consumer_tree_find(second->governance.consumers, SLICE("/b"));
    assert_int_equal(a->policy.share_milli, 3000);
    assert_int_equal(consumer_policy(a, 0, 0, POLICY_PRIORITY)->priority, 7);
    assert_int_equal(b->policy.share_milli, 5000);
    assert_false(policy_states(&b->policy, POLICY_OWN));
    assert_non_null(consumer_tree_find(second->governance.consumers, SLICE("/c")));
    scenario_policy_destroy(second);
    config_destroy(config);
}

static struct config *read_crowd(int consumers)
{
    struct buffer text = {0};
    buffer_append_text(&text, "hosts: {'n[1-4]': {cpus: 32, gpus: 8}}\nconsumers:\n");
    for (int i = 0; i < consumers; i++)
        buffer_printf(&text, "  /c%d: {}\n", i);
    buffer_append_text(&text, "events: {at: 50m, host: n1, state: down}\njobs:\n");
    for (int i = 0; i < consumers; i++)
        buffer_printf(&text,
                      "- {consumer: /c%d, gpus: 1, members: %d, min_members: 1, at: %dm, "
                      "copies: 3, every: 7s, runs_for: %dm, stops_in: 9s}\n",
                      i, 1 + i % 4, 3 * i, 20 + i % 17);
    struct config *config = read_good(buffer_text(&text));
    buffer_free(&text);
    return config;
}

/* The chart comes from the log of changes, and the summary from each job's own sums. */
UNIT_TEST(a_chart_has_the_area_of_the_summary)
{
    struct config *config = read_crowd(30);
    struct sim *sim = play(config);
    struct sim_summary summary;
    summary_make(&summary, sim);
    struct chart *chart = chart_make(sim, &summary, 0, ASSET_GPU);
    double held = 0, offered = 0, hours = (double)chart->span_ms / 3.6e6 / CHART_COLUMNS;
    int64_t evictions = 0;
    for (int column = 0; column < CHART_COLUMNS; column++) {
        double level = 0;
        for (int i = 0; i < CHART_SERIES; i++)
            level += chart->series[i].held[column];
        assert_true(level <= chart->capacity[column] + 1e-4);
        held += level * hours;
        offered += chart->capacity[column] * hours;
        evictions += chart->evictions[column];
    }
    assert_int_equal(summary.total.states[JOB_DONE], 90);
    assert_float_equal(held, summary.total.used.of[ASSET_GPU], 1e-3);
    assert_float_equal(offered, summary.offered.of[ASSET_GPU], 1e-3);
    assert_in_range(evictions, 1, summary.total.evictions + summary.total.shrinks);
    assert_true(chart->series[CHART_NAMED].is_drawn);
    free(chart);
    summary_free(&summary);
    sim_destroy(sim);
    config_destroy(config);
}

UNIT_TEST(a_page_does_not_grow_with_the_crowd)
{
    struct config *config = read_crowd(1000);
    struct sim *sim = play(config);
    struct sim_summary summary;
    struct buffer page = {0};
    summary_make(&summary, sim);
    page_write(sim, &summary, "crowd", &page);
    assert_in_range(page.size, 1000, 150000);
    assert_contains(buffer_text(&page), "all others");
    assert_contains(buffer_text(&page), "And 800 more");
    buffer_free(&page);
    summary_free(&summary);
    sim_destroy(sim);
    config_destroy(config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_takes_the_flags_of_a_request),
        cmocka_unit_test(bad_scenarios_are_refused_at_their_lines),
        cmocka_unit_test(each_event_builds_on_those_before_it),
        cmocka_unit_test(a_chart_has_the_area_of_the_summary),
        cmocka_unit_test(a_page_does_not_grow_with_the_crowd),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
