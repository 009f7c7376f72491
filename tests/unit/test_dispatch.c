/* A dispatcher's decisions: reactions, sharing, scaling, and a crash at every write. */
#include "dispatch_rig.h"

enum {
    RETRIES = 2,
};

static const struct {
    const char *key;
    enum task_event event;
    int code;
} events[] = {
    {"\"on_return\": %s", TASK_RETURN, 1}, {"\"on_code\": {\"7\": %s}", TASK_RETURN, CODE},
    {"\"on_failure\": %s", TASK_FAILURE},  {"\"on_fatal\": %s", TASK_FATAL},
    {"\"on_exit\": %s", TASK_EXIT},        {"\"on_timeout\": %s", TASK_TIMEOUT},
};
static const char *const instance_actions[] = {"keep", "restart", "block_host"};
static const char *const work_actions[] = {"succeed", "retry", "retry_without_penalty", "fail"};

/* on_return is tried with a code other than 0, so that the phase can also end as usual. */
static char *section_for(enum phase phase, size_t event, struct reaction reaction, bool has_work)
{
    struct buffer text = {0};
    const char *key = events[event].key, *hole = strstr(key, "%s");
    buffer_printf(&text,
                  "{\"replicas\": 1, \"task_retries\": %d, \"session_retries\": %d, \"phases\": "
                  "{\"%s\": {\"timeout\": \"1s\", %.*s{\"instance\": \"%s\"",
                  RETRIES, RETRIES, phase_name(phase), (int)(hole - key), key,
                  instance_actions[reaction.instance]);
    if (has_work)
        buffer_printf(&text, ", \"work\": \"%s\"", work_actions[reaction.work]);
    buffer_printf(&text, "}%s", hole + 2);
    if (events[event].code == 1 && phase != PHASE_REGISTER)
        buffer_printf(&text, ", \"on_code\": {\"0\": {\"instance\": \"keep\"%s}}",
                      phase_has_work(phase) ? ", \"work\": \"succeed\"" : "");
    buffer_append_text(&text, "}}}");
    return buffer_take(&text);
}

static bool has_live_worker(const struct rig *rig)
{
    ARRAY_EACH (worker, &rig->workers) {
        if ((*worker)->job)
            return true;
    }
    return false;
}

static void idle(struct rig *rig, int seconds)
{
    for (int64_t until_us = rig->now_us + seconds * INT64_C(1000000); rig->now_us < until_us;)
        step(rig);
}

static void check_work(const struct rig *rig, enum work_action action)
{
    const struct user *user = rig->users;
    const struct mishap *mishap = &rig->mishap;
    bool fails = action == WORK_RETRY || action == WORK_FAIL;
    if (mishap->phase == PHASE_INVOKE || !fails) {
        assert_int_equal(user->received, 1);
        assert_int_equal(user->failed, fails);
        assert_string_equal(user->verdict, "");
    } else {
        assert_contains(user->verdict, phase_name(mishap->phase));
    }
    if (action != WORK_SUCCEED || mishap->phase == PHASE_INVOKE)
        assert_int_equal(mishap->count, action == WORK_RETRY                   ? RETRIES + 1
                                        : action == WORK_RETRY_WITHOUT_PENALTY ? mishap->times
                                                                               : 1);
}

/* One task after one update, from the first phase to the last. */
static void play_reaction(const char *section, struct mishap mishap, struct reaction reaction)
{
    struct rig *rig = rig_create(section);
    struct user *user = rig->users;
    rig->mishap = mishap;
    connect_user(rig, user, 1, false);
    SAY(rig, &user->port, "update", "{\"data\": \"x\"}");
    submit(rig, user, 1);
    STEP_UNTIL(rig, user->received || user->verdict[0]);
    check_work(rig, phase_has_work(mishap.phase) ? reaction.work : WORK_SUCCEED);
    SAY(rig, &user->port, "close", "{}");
    idle(rig, 2);
    if (mishap.phase != PHASE_DESTROY_SERVICE)
        assert_int_equal(rig->mishap.first_victim->has_ended, reaction.instance != INSTANCE_KEEP);
    assert_true(has_live_worker(rig));
    rig->is_removed = true;
    STEP_UNTIL(rig, !has_live_worker(rig));
    step(rig);
    assert_true(rig->mishap.count > 0);
    assert_int_equal(msgpack_count(buffer_slice(&rig->blocked)),
                     reaction.instance == INSTANCE_BLOCK_HOST ? rig->mishap.count : 0);
    rig_destroy(rig);
}

static bool try_reaction(enum phase phase, size_t event, struct reaction reaction, bool has_work)
{
    char *section = section_for(phase, event, reaction, has_work);
    struct mishap mishap = {phase, events[event].event, events[event].code,
                            has_work ? RETRIES + 3 : 1};
    struct service_terms terms;
    struct error error;
    bool is_valid = read_section(section, &terms, &error);
    terms_free(&terms);
    assert_int_equal(is_valid,
                     (phase != PHASE_REGISTER || mishap.event >= TASK_EXIT) &&
                         (mishap.event < TASK_EXIT || reaction.instance != INSTANCE_KEEP) &&
                         (!has_work || phase_has_work(phase)));
    if (is_valid)
        play_reaction(section, mishap, reaction);
    free(section);
    return is_valid;
}

UNIT_TEST(every_phase_with_every_event_and_action)
{
    int played = 0;
    for (enum phase phase = 0; phase < PHASE_COUNT; phase++) {
        for (size_t event = 0; event < COUNT_OF(events); event++) {
            for (enum instance_action action = 0; action <= INSTANCE_BLOCK_HOST; action++) {
                for (enum work_action work = 0; work <= WORK_FAIL; work++)
                    played += try_reaction(phase, event, (struct reaction){action, work}, true);
                if (!phase_has_work(phase))
                    played += try_reaction(phase, event, (struct reaction){action}, false);
            }
        }
    }
    assert_int_equal(played, 4 + 3 * 16 + 3 * 16 * 4);
}

static struct rig *two_sessions(const char *section)
{
    struct rig *rig = rig_create(section);
    connect_user(rig, &rig->users[0], 1, false);
    connect_user(rig, &rig->users[1], 3, false);
    submit(rig, &rig->users[0], MOST_TASKS);
    return rig;
}

UNIT_TEST(sessions_share_instances_by_priority_with_no_credit_for_idleness)
{
    struct rig *rig = two_sessions("{\"replicas\": 4}");
    STEP_UNTIL(rig, rig->users[0].received >= 1000);
    submit(rig, &rig->users[1], MOST_TASKS);
    STEP_UNTIL(rig, rig->users[1].received >= 900);
    assert_in_range(rig->users[0].received - 1000, 285, 315);
    rig_destroy(rig);
}

UNIT_TEST(strict_sharing_serves_the_higher_priority_first)
{
    struct rig *rig = two_sessions("{\"replicas\": 4, \"sharing\": \"strict\"}");
    STEP_UNTIL(rig, rig->users[0].received >= 100);
    submit(rig, &rig->users[1], 900);
    STEP_UNTIL(rig, rig->users[1].received == 900);
    assert_in_range(rig->users[0].received, 100, 116);
    STEP_UNTIL(rig, rig->users[0].received == MOST_TASKS);
    rig_destroy(rig);
}

static int count_live(const struct rig *rig)
{
    int count = 0;
    ARRAY_EACH (worker, &rig->workers)
        count += !(*worker)->has_ended;
    return count;
}

UNIT_TEST(instances_follow_the_backlog_between_their_bounds)
{
    struct rig *rig = rig_create("{\"replicas\": {\"min\": 2, \"max\": 9}, \"idle_for\": \"3s\"}");
    idle(rig, 1);
    assert_int_equal(count_live(rig), 2);
    connect_user(rig, rig->users, 1, false);
    submit(rig, rig->users, MOST_TASKS);
    STEP_UNTIL(rig, rig->users->received == MOST_TASKS);
    idle(rig, 2);
    assert_int_equal(count_live(rig), 9);
    idle(rig, 2);
    assert_int_equal(count_live(rig), 2);
    assert_int_equal(rig->workers.count, 9);
    rig_destroy(rig);
}

UNIT_TEST(a_service_that_cannot_start_fails_its_sessions_and_backs_off)
{
    struct rig *rig = rig_create("{\"replicas\": 1}");
    rig->mishap = (struct mishap){PHASE_CREATE_SERVICE, TASK_FAILURE, .times = MOST_JOBS};
    connect_user(rig, rig->users, 1, false);
    submit(rig, rig->users, 1);
    idle(rig, 100);
    assert_contains(rig->users->verdict,
                    "no instance of s can start: create_service failed: oh dear");
    assert_in_range(rig->mishap.count, 4, 12);
    rig_destroy(rig);
}

/* Returns whether the crash came before the end. The client acknowledges late, and after a crash
 * submits again whatever the next dispatcher lacks. */
static bool play_crash(int64_t write)
{
    enum {
        TASKS = 40
    };
    struct rig *rig = rig_create("{\"replicas\": 3}");
    struct user *user = rig->users;
    bool has_crashed = false;
    rig->writes_left = write;
    connect_user(rig, user, 1, true);
    for (int steps = 0; !user->port.is_closed; steps++) {
        assert_true(steps < 1000);
        step(rig);
        if (!rig->writes_left && user->received < TASKS) {
            stop_dispatcher(rig);
            start_dispatcher(rig);
            connect_user(rig, user, 1, true);
            has_crashed = true;
        } else if (user->received == TASKS) {
            rig->writes_left = -1;
            service_note_saved(rig->service);
            SAY(rig, &user->port, "close", "{}");
        } else if (user->is_open && user->submitted < TASKS) {
            submit(rig, user, 1 + (TASKS - user->submitted - 1) % 8);
            SAY(rig, &user->port, "sync", "{}");
        } else if (steps % 3 == 0) {
            SAY(rig, &user->port, "ack", "{\"position\": %d}", (int)user->received);
        }
    }
    assert_string_equal(user->verdict, "the session was closed");
    for (size_t task = 0; task < TASKS; task++)
        assert_int_equal(user->times[task], 1);
    idle(rig, 1);
    assert_true(!has_crashed || rig->store.count == 0);
    rig_destroy(rig);
    return has_crashed;
}

UNIT_TEST(a_crash_at_any_write_loses_and_repeats_no_result)
{
    int64_t write = 0;
    while (play_crash(write))
        write++;
    assert_true(write > 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_phase_with_every_event_and_action),
        cmocka_unit_test(sessions_share_instances_by_priority_with_no_credit_for_idleness),
        cmocka_unit_test(strict_sharing_serves_the_higher_priority_first),
        cmocka_unit_test(instances_follow_the_backlog_between_their_bounds),
        cmocka_unit_test(a_service_that_cannot_start_fails_its_sessions_and_backs_off),
        cmocka_unit_test(a_crash_at_any_write_loses_and_repeats_no_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
