#include "schedule_rig.h"

#include "config/change.h"
#include "schedule/orphans.h"
#include "schedule/preview.h"
#include "schedule/standing.h"

static struct config *read_config(const char *text)
{
    struct error error;
    struct config *config =
        config_read_text("t.yaml", slice_of(text), CONFIG_LIVE, &(struct config_files){0}, &error);
    if (!config)
        fail_msg("%s", error.message);
    return config;
}

/* Two hosts, so 4 GPUs and 8 CPUs, under a policy that the caller destroys after the rig. */
static struct config *open_under(struct rig *rig, const char *text)
{
    struct config *config = read_config(text);
    rig_open(rig);
    scheduler_govern(&rig->scheduler, &config->governance, rig->now_ms);
    rig_register(rig, "a", "boot", NULL, 0);
    rig_register(rig, "b", "boot", NULL, 0);
    return config;
}

/* "evict 2, start 3 anyway" */
static const char *foresee(struct rig *rig, const struct config *next, size_t victims)
{
    struct buffer report = {0};
    struct preview *preview =
        preview_create(&rig->scheduler, &next->governance, next->ontology, rig->now_ms);
    assert_int_equal(preview_victim_count(preview), victims);
    preview_describe(preview, msgpack_begin_map(&report));
    preview_destroy(preview);
    rig->trace.size = 0;
    struct slice rest = msgpack_items(msgpack_get(buffer_slice(&report), "jobs"));
    for (struct slice job; msgpack_take(&rest, &job);) {
        struct slice action = msgpack_get_bytes(job, "action"), id = msgpack_get_bytes(job, "id");
        buffer_printf(&rig->trace, "%s%.*s %.*s%s", rig->trace.size ? ", " : "", SLICE_ARGS(action),
                      SLICE_ARGS(id), msgpack_get_flag(job, "anyway") ? " anyway" : "");
    }
    buffer_free(&report);
    return buffer_text(&rig->trace);
}

static void an_eviction_that_is_due_is_told_from_the_changes_own(void **state)
{
    (void)state;
    struct rig rig;
    struct config *open = open_under(&rig, "consumers: {/x: {}}");
    for (int i = 0; i < 4; i++)
        rig_submit(&rig, "'gpus': 1, 'consumer': '/x'");
    struct config *three = read_config("consumers: {/x: {limit: {gpu: 3}}}");
    struct config *two = read_config("consumers: {/x: {limit: {gpu: 2}}}");
    scheduler_govern(&rig.scheduler, &three->governance, rig.now_ms);
    assert_string_equal(foresee(&rig, two, 1), "evict 3, evict 4 anyway");
    assert_string_equal(foresee(&rig, three, 0), "evict 4 anyway");
    assert_string_equal(foresee(&rig, open, 0), "");
    assert_string_equal(rig_step(&rig), "4 stopping, stop 4.1.0 on b");
    rig_close(&rig);
    config_destroy(open);
    config_destroy(three);
    config_destroy(two);
}

static void a_hosts_new_value_moves_it_between_groups_only_in_the_copy(void **state)
{
    (void)state;
    struct rig rig;
    struct config *old = open_under(&rig, "groups: {g: {select: \"rack == 'r1'\"}}");
    rig_submit(&rig, "'gpus': 2");
    struct config *next =
        read_config("{groups: {g: {select: \"rack == 'r1'\"}}, hosts: {a: {values: {rack: r1}}}}");
    assert_string_equal(foresee(&rig, next, 0), "move 1");
    assert_string_equal(rig_pass(&rig, 1000), "");
    assert_string_equal(scheduler_find(&rig.scheduler, 1)->group, "default");
    rig_close(&rig);
    config_destroy(old);
    config_destroy(next);
}

static void a_refusal_names_a_few_jobs_and_counts_the_rest(void **state)
{
    (void)state;
    struct rig rig;
    struct config *old = open_under(&rig, "consumers: {/x: {}, /y: {}}");
    for (int i = 0; i < 13; i++)
        rig_submit(&rig, i < 12 ? "'consumer': '/x'" : "'consumer': '/y'");
    struct error error;
    assert_false(orphans_check(&rig.scheduler, &rig.governance, &error));
    assert_contains(error.message, "9, 10 and 2 more (others that would go have 1 more)");
    scheduler_govern(&rig.scheduler, &rig.governance, rig.now_ms);
    assert_true(orphans_check(&rig.scheduler, &rig.governance, &error));
    rig_close(&rig);
    config_destroy(old);
}

static void check_loans(const struct scheduler *scheduler, int64_t *lent)
{
    const struct accounts *accounts = &scheduler->boards[0].accounts;
    struct standing *all = standings_of(scheduler, 0);
    for (size_t i = 0; i < accounts->count; i++) {
        const struct account *account = &accounts->all[i];
        int64_t balance = all[i].lent.of[ASSET_CPU] - all[i].borrowed.of[ASSET_CPU] -
                          all[i].unassigned_used.of[ASSET_CPU];
        for (size_t k = 0; k < account->child_count; k++) {
            const struct standing *child = &all[account->children[k] - accounts->all];
            balance += child->borrowed.of[ASSET_CPU] - child->lent.of[ASSET_CPU];
        }
        assert_true(!account->child_count || balance == 0);
        assert_in_range(all[i].lent.of[ASSET_CPU], 0,
                        account->terms.own.of[ASSET_CPU] - account->terms.kept.of[ASSET_CPU]);
        *lent += all[i].lent.of[ASSET_CPU];
    }
    free(all);
}

static void loans_add_up_at_every_parent_under_any_load(void **state)
{
    (void)state;
    static const char *const leaves[] = {"/p/a", "/p/b", "/p/q/c", "/p/q/d", "/e", "/default"};
    int64_t lent = 0;
    uint32_t random = 1;
    for (int round = 0; round < 50; round++) {
        struct rig rig;
        struct config *config =
            open_under(&rig, "consumers: {/p: {own: {cpu: 5}, lend: {cpu: 4}}, /p/b: {},"
                             " /p/a: {own: {cpu: 2}, lend: {cpu: 1.5}}, /p/q/c: {own: {cpu: 1}},"
                             " /p/q/d: {own: {cpu: 0.7}}, /e: {own: {cpu: 2}}}");
        for (int job = 0; job < 20; job++) {
            char fields[64];
            random = random * 1664525 + 1013904223;
            snprintf(fields, sizeof(fields), "'cpus': 0.%u, 'consumer': '%s'",
                     (random >> 8) % 9 + 1,
                     leaves[((random >> 20) % 2 * (round / 6) + round) % COUNT_OF(leaves)]);
            rig_submit(&rig, fields);
            check_loans(&rig.scheduler, &lent);
        }
        rig_close(&rig);
        config_destroy(config);
    }
    assert_true(lent > 0);
}

static void check_plans(const char *before, const char *after, const char *expected)
{
    struct config *old = read_config(before), *next = read_config(after);
    struct buffer plans = {0}, json = {0};
    config_describe_plans(&old->governance, &next->governance, 0, &plans); /* a Thursday */
    struct slice rest = msgpack_items(buffer_slice(&plans));
    for (struct slice plan; msgpack_take(&rest, &plan);) {
        struct slice name = msgpack_get_bytes(plan, "name");
        struct slice change = msgpack_get_bytes(plan, "change");
        buffer_printf(&json, "%.*s %.*s%s;", SLICE_ARGS(name), SLICE_ARGS(change),
                      msgpack_get_flag(plan, "in_force") ? " now" : "");
    }
    assert_string_equal(buffer_text(&json), expected);
    buffer_free(&json);
    buffer_free(&plans);
    config_destroy(old);
    config_destroy(next);
}

#define PLAN(name, day, limit)                                                                     \
    name ": {days: " day ", consumers: {/default: {limit: {" limit "}}}},"

static void plans_are_compared_by_what_they_mean(void **state)
{
    (void)state;
    const char *old = "plans: {" PLAN("p", "thu", "cpu: 1, gpu: 2") PLAN("q", "fri", "cpu: 1") "}";
    check_plans(old, "plans: {" PLAN("p", "Thu", "gpu: 2, cpu: 1.0") PLAN("q", "fri", "cpu: 1") "}",
                "");
    check_plans(old, "plans: {" PLAN("q", "fri", "cpu: 1") PLAN("p", "thu", "cpu: 1, gpu: 2") "}",
                "q changed;");
    check_plans(old, "plans: {" PLAN("q", "sat", "cpu: 1") PLAN("r", "thu", "cpu: 1") "}",
                "q changed;r added now;p removed now;");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_eviction_that_is_due_is_told_from_the_changes_own),
        cmocka_unit_test(a_hosts_new_value_moves_it_between_groups_only_in_the_copy),
        cmocka_unit_test(a_refusal_names_a_few_jobs_and_counts_the_rest),
        cmocka_unit_test(loans_add_up_at_every_parent_under_any_load),
        cmocka_unit_test(plans_are_compared_by_what_they_mean),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
