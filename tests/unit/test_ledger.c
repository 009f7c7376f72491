/* The ledger beside a real scheduler, with a store that is a sorted list. */
#include "schedule_rig.h"

#include <math.h>

#include "base/text.h"
#include "config/config.h"
#include "ledger/report.h"

#define HOUR CALENDAR_HOUR_MS
#define JANUARY_31 (INT64_C(20484) * CALENDAR_DAY_MS) /* 2026, a Saturday */

struct record {
    char *key;
    struct buffer value;
};

struct books {
    struct rig rig;
    struct ledger *ledger;
    ARRAY(struct config *) configs;
    ARRAY(struct record) store;
    size_t writes;
    size_t last_write; /* any later one is lost, as in a crash; 0 for no limit */
    bool is_deaf;      /* the ledger misses what the scheduler does, as if a crash had cut it off */
    struct buffer text;
};

static void write_record(void *context, const char *key, struct slice value)
{
    struct books *books = context;
    if (++books->writes > books->last_write && books->last_write)
        return;
    size_t kept = 0;
    ARRAY_EACH (record, &books->store) {
        if (strcmp(record->key, key) != 0) {
            books->store.items[kept++] = *record;
        } else {
            free(record->key);
            buffer_free(&record->value);
        }
    }
    books->store.count = kept;
    if (!value.data)
        return;
    struct record record = {text_copy(key)};
    buffer_append_slice(&record.value, value);
    ARRAY_PUSH(&books->store, record);
}

static int compare_records(const void *a, const void *b)
{
    return strcmp(((const struct record *)a)->key, ((const struct record *)b)->key);
}

static void reload(struct books *books)
{
    ledger_destroy(books->ledger);
    books->ledger = ledger_create((struct ledger_sink){write_record, books});
    books->is_deaf = false;
    if (books->store.count)
        qsort(books->store.items, books->store.count, sizeof(struct record), compare_records);
    struct error error;
    ARRAY(struct record) read = {0}; /* a load may write */
    ARRAY_EACH (record, &books->store) {
        ARRAY_PUSH(&read, (struct record){text_copy(record->key)});
        buffer_append_slice(&read.items[read.count - 1].value, buffer_slice(&record->value));
    }
    ARRAY_EACH (record, &read) {
        assert_true(ledger_restore(books->ledger, slice_of(record->key),
                                   buffer_slice(&record->value), &error));
        free(record->key);
        buffer_free(&record->value);
    }
    ARRAY_FREE(&read);
}

static void observe(struct rig *rig, const struct effect *effect)
{
    struct books *books = CONTAINER_OF(rig, struct books, rig);
    if (effect->type == EFFECT_CHANGED && !books->is_deaf)
        ledger_follow(books->ledger, scheduler_find(&rig->scheduler, effect->member.job),
                      rig->now_ms);
}

static void end_step(struct books *books)
{
    if (!books->is_deaf)
        ledger_end_step(books->ledger, &books->rig.scheduler, books->rig.now_ms);
}

static void pass(struct books *books, int64_t ms)
{
    rig_pass(&books->rig, ms);
    end_step(books);
}

static void govern(struct books *books, const char *yaml)
{
    struct error error;
    struct config *config =
        config_read_text("x.yaml", slice_of(yaml), CONFIG_LIVE, &(struct config_files){0}, &error);
    if (!config)
        fail_msg("%s", error.message);
    ARRAY_PUSH(&books->configs, config);
    scheduler_govern(&books->rig.scheduler, &config->governance, books->rig.now_ms);
    pass(books, 0);
}

/* Hosts a and b have two GPUs and four CPUs each. */
static void open_books(struct books *books, const char *yaml)
{
    *books = (struct books){0};
    rig_open(&books->rig);
    books->rig.now_ms = JANUARY_31;
    books->rig.observe = observe;
    reload(books);
    rig_register(&books->rig, "a", "boot", NULL, 0);
    rig_register(&books->rig, "b", "boot", NULL, 0);
    govern(books, yaml);
}

static void close_books(struct books *books)
{
    ledger_destroy(books->ledger);
    rig_close(&books->rig);
    ARRAY_EACH (config, &books->configs)
        config_destroy(*config);
    ARRAY_FREE(&books->configs);
    ARRAY_EACH (record, &books->store) {
        free(record->key);
        buffer_free(&record->value);
    }
    ARRAY_FREE(&books->store);
    buffer_free(&books->text);
}

/* A price comes with a policy, here an empty one. */
static void set_price(struct books *books, double price)
{
    struct rig *rig = &books->rig;
    for (const char *const *host = (const char *const[]){"a", "b", NULL}; *host; host++)
        ontology_pin(rig->ontology, rig_machine(rig, *host)->entity,
                     schema_builtin(rig->schema, "cost_per_hour"), value_number(price));
    govern(books, "{}");
}

static void submit(struct books *books, const char *fields)
{
    rig_submit(&books->rig, fields);
    end_step(books);
}

static void end_member(struct books *books, struct member_id id, int status, int64_t ago_ms)
{
    struct rig *rig = &books->rig;
    const struct member *member = scheduler_live_member(&rig->scheduler, id);
    assert_non_null(member);
    struct member_report report = member_report_end(id, MEMBER_EXITED, status, "exited");
    report.ended_at_ms = rig->now_ms - ago_ms;
    scheduler_report(&rig->scheduler, member->grant.machine, &report, rig->now_ms);
    rig_step(rig);
    end_step(books);
}

/* The values under some keys, with spaces between and "; " between rows. */
static const char *show(struct books *books, struct buffer *rows, const char *keys)
{
    books->text.size = 0;
    for (struct slice rest = buffer_slice(rows), row; msgpack_take(&rest, &row);) {
        const char *gap = books->text.size ? "; " : "";
        for (struct slice names = slice_of(keys); names.size; gap = " ") {
            char *key = slice_copy(slice_cut(&names, ' '));
            struct slice value = msgpack_get(row, key);
            buffer_append_text(&books->text, gap);
            if (msgpack_is(value, MSGPACK_STRING))
                buffer_append_slice(&books->text, msgpack_bytes(value));
            else if (msgpack_is(value, MSGPACK_NIL))
                buffer_append_text(&books->text, "-");
            else
                buffer_printf(&books->text, "%g", msgpack_number(value, NAN));
            free(key);
        }
    }
    buffer_free(rows);
    return buffer_text(&books->text);
}

/* `words` are as in a URL. With no `by` it lists the attempts. */
static const char *ask(struct books *books, const char *words, const char *keys)
{
    struct buffer params = {0}, rows = {0}, total = {0};
    struct msgpack_open map = msgpack_begin_map(&params);
    for (struct slice rest = slice_of(words); rest.size;) {
        struct slice pair = slice_cut(&rest, '&');
        msgpack_put_string(msgpack_item(map), slice_cut(&pair, '='));
        msgpack_put_string(&params, pair);
    }
    struct usage_query query;
    struct error error;
    int64_t now_ms = books->rig.now_ms;
    assert_true(usage_query_read(&query, buffer_slice(&params), now_ms, &error));
    if (strstr(words, "by="))
        assert_true(report_totals(books->ledger, &query, now_ms, &rows, &total, &error));
    else
        report_attempts(books->ledger, &query, now_ms, &rows);
    buffer_free(&params);
    buffer_free(&total);
    return show(books, &rows, keys);
}

#define OWNERSHIP "consumer owned_gpu_hours borrowed_gpu_hours"

UNIT_TEST(earlier_time_keeps_its_price_and_an_unknown_price_is_not_zero)
{
    struct books books;
    open_books(&books, "{}");
    submit(&books, "'gpus': 1, 'mem': '4GiB'");
    pass(&books, HOUR);
    const char *keys = "gpu_hours cpu_hours mem_gib_hours cost unpriced_hours";
    assert_string_equal(ask(&books, "by=consumer", keys), "1 1 4 - 1");
    set_price(&books, 10);
    pass(&books, 2 * HOUR);
    reload(&books);
    set_price(&books, 40);
    pass(&books, HOUR);
    assert_string_equal(ask(&books, "by=consumer", keys), "4 4 16 30 1");
    end_member(&books, (struct member_id){1, 1, 0}, 3, 0);
    pass(&books, HOUR);
    assert_int_equal(books.store.count, 1);
    reload(&books);
    assert_string_equal(ask(&books, "", "outcome exit_code gpu_hours cost"), "failed 3 4 30");
    close_books(&books);
}

UNIT_TEST(ownership_follows_the_siblings_over_time_and_is_shared_pro_rata)
{
    struct books books;
    open_books(&books, "consumers: {/r: {own: {gpu: 2}}, /r/a: {own: {gpu: 1}}, /r/b: {}, /x: {}}");
    submit(&books, "'gpus': 1, 'consumer': '/r/b'");
    submit(&books, "'gpus': 1, 'consumer': '/x'");
    pass(&books, HOUR);
    assert_string_equal(ask(&books, "by=consumer", OWNERSHIP), "/r/b 1 0; /x 0 1");
    submit(&books, "'gpus': 1, 'consumer': '/r/a'");
    submit(&books, "'gpus': 1, 'consumer': '/r/a'");
    reload(&books);
    pass(&books, 2 * HOUR);
    assert_string_equal(ask(&books, "consumer=/r", OWNERSHIP),
                        "/r/b 2 1; /r/a 1.5 0.5; /r/a 1.5 0.5");
    govern(&books, "consumers: {/r/a: {}, /r/b: {}, /x: {own: {gpu: 1}}}");
    pass(&books, HOUR);
    assert_string_equal(ask(&books, "by=consumer", OWNERSHIP), "/r/a 3 3; /r/b 2 2; /x 1 3");
    close_books(&books);
}

UNIT_TEST(ownership_follows_plans_and_the_size_of_the_group)
{
    struct books books;
    open_books(&books, "plans: {early: {from: '00:00', to: '02:00', "
                       "consumers: {/a: {own: {gpu: 2}}}}}\n"
                       "consumers: {/a: {own: {gpu: 25%}}}");
    submit(&books, "'gpus': 2, 'consumer': '/a'");
    pass(&books, 2 * HOUR);
    pass(&books, HOUR);
    assert_string_equal(ask(&books, "by=consumer", OWNERSHIP), "/a 5 1");
    rig_register(&books.rig, "c", "boot", NULL, 0);
    end_step(&books);
    pass(&books, 2 * HOUR);
    assert_string_equal(ask(&books, "by=consumer", OWNERSHIP), "/a 8 2");
    close_books(&books);
}

UNIT_TEST(work_that_is_moved_to_another_group_is_owned_by_the_terms_there)
{
    struct books books;
    open_books(&books, "consumers: {/a: {}}");
    submit(&books, "'gpus': 2, 'consumer': '/a'");
    pass(&books, HOUR);
    govern(&books, "groups: {all: {select: 'ngpus > 0'}}\n"
                   "consumers: {/a: {groups: {all: {own: {gpu: 2}}}}}");
    reload(&books);
    pass(&books, 2 * HOUR);
    assert_string_equal(ask(&books, "by=consumer", OWNERSHIP), "/a 4 2");
    close_books(&books);
}

UNIT_TEST(periods_split_an_attempt_though_nothing_is_written_as_they_pass)
{
    struct books books;
    open_books(&books, "{}");
    set_price(&books, 1);
    pass(&books, 22 * HOUR);
    submit(&books, "'gpus': 2, 'labels': {'team': 'x'}");
    size_t writes = books.writes;
    for (int hour = 0; hour < 27; hour++)
        pass(&books, HOUR);
    assert_int_equal(books.writes, writes);
    for (int price = 2; price < 22; price++) { /* more changes than a dial remembers */
        pass(&books, HOUR);
        set_price(&books, price);
    }
    for (int ended = 0; ended < 2; ended++) {
        assert_string_equal(ask(&books, "by=day", "day cost"),
                            "2026-01-31 2; 2026-02-01 24; 2026-02-02 211");
        assert_string_equal(ask(&books, "by=label:team,week", "label:team week gpu_hours"),
                            "x 2026-01-26 52; x 2026-02-02 42");
        assert_string_equal(ask(&books, "by=month&until=2026-01", "month cost"), "2026-01 2");
        assert_string_equal(ask(&books, "since=2026-02-01&until=1d", "job cost"), "1 24");
        if (!ended)
            end_member(&books, (struct member_id){1, 1, 0}, 0, 0);
        reload(&books);
    }
    close_books(&books);
}

UNIT_TEST(an_end_that_is_heard_late_is_charged_to_when_it_happened)
{
    struct books books;
    open_books(&books, "{}");
    set_price(&books, 10);
    submit(&books, "'gpus': 2");
    reload(&books);
    books.rig.now_ms += 30 * HOUR;
    set_price(&books, 1000);
    end_member(&books, (struct member_id){1, 1, 0}, 0, 27 * HOUR);
    assert_string_equal(ask(&books, "by=day", "day gpu_hours cost"), "2026-01-31 6 30");
    close_books(&books);
}

UNIT_TEST(an_elastic_job_pays_for_each_member_while_it_has_it)
{
    struct books books;
    open_books(&books, "consumers: {/owner: {own: {gpu: 2}}}");
    submit(&books, "'gpus': 2, 'members': 2, 'min_members': 1");
    pass(&books, HOUR);
    submit(&books, "'gpus': 2, 'consumer': '/owner'");
    end_member(&books, (struct member_id){1, 1, 1}, 143, 0);
    reload(&books);
    pass(&books, 2 * HOUR);
    end_member(&books, (struct member_id){2, 1, 0}, 0, 0);
    pass(&books, 4 * HOUR);
    assert_string_equal(ask(&books, "", "job members outcome gpu_hours owned_gpu_hours"),
                        "1 3 running 24 0; 2 1 done 4 4");
    assert_string_equal(ask(&books, "after=1.1", "job"), "2");
    assert_string_equal(ask(&books, "limit=1", "job"), "1");
    close_books(&books);
}

UNIT_TEST(evicted_and_lost_attempts_have_entries_of_their_own)
{
    struct books books;
    open_books(&books, "consumers: {/owner: {own: {gpu: 4}}}");
    submit(&books, "'gpus': 2");
    pass(&books, HOUR);
    submit(&books, "'gpus': 2, 'members': 2, 'consumer': '/owner'");
    end_member(&books, (struct member_id){1, 1, 0}, 143, 0);
    pass(&books, HOUR);
    end_member(&books, (struct member_id){2, 1, 0}, 0, 0);
    end_member(&books, (struct member_id){2, 1, 1}, 0, 0);
    pass(&books, 3 * HOUR);
    rig_register(&books.rig, "a", "another boot", NULL, 0);
    rig_register(&books.rig, "b", "boot", NULL, 0);
    end_step(&books);
    assert_string_equal(ask(&books, "", "job attempt outcome gpu_hours"),
                        "1 1 evicted 2; 1 2 lost 6; 1 3 running 0; 2 1 done 4");
    close_books(&books);
}

UNIT_TEST(an_attempt_that_is_not_requeued_is_lost_all_the_same)
{
    struct books books;
    open_books(&books, "{}");
    submit(&books, "'gpus': 2, 'members': 2, 'requeue': false");
    pass(&books, HOUR);
    rig_register(&books.rig, "a", "another boot", NULL, 0);
    rig_register(&books.rig, "b", "another boot", NULL, 0);
    submit(&books, "'gpus': 1, 'requeue': false");
    end_member(&books, (struct member_id){2, 1, 0}, 3, 0);
    assert_string_equal(ask(&books, "", "job outcome exit_code gpu_hours"),
                        "1 lost - 4; 2 failed 3 0");
    close_books(&books);
}

UNIT_TEST(a_victim_whose_end_is_heard_late_is_charged_to_when_it_stopped)
{
    struct books books;
    open_books(&books, "consumers: {/owner: {own: {gpu: 4}}}");
    submit(&books, "'gpus': 2");
    pass(&books, HOUR);
    submit(&books, "'gpus': 2, 'members': 2, 'consumer': '/owner'");
    reload(&books);
    books.rig.now_ms += 30 * HOUR;
    end_member(&books, (struct member_id){1, 1, 0}, 143, 30 * HOUR);
    assert_string_equal(ask(&books, "", "job outcome gpu_hours"), "1 evicted 2; 2 running 0");
    close_books(&books);
}

UNIT_TEST(a_ledger_that_was_cut_off_behind_the_jobs_catches_up_once)
{
    struct books books;
    open_books(&books, "{}");
    submit(&books, "'gpus': 1");
    pass(&books, HOUR);
    books.is_deaf = true;
    end_member(&books, (struct member_id){1, 1, 0}, 0, 0);
    submit(&books, "'gpus': 2");
    for (int load = 0; load < 2; load++) {
        reload(&books);
        pass(&books, HOUR);
    }
    assert_string_equal(ask(&books, "", "job outcome gpu_hours"), "1 done 1; 2 running 2");
    close_books(&books);
}

UNIT_TEST(old_attempts_count_once_wherever_a_crash_cuts_their_digest)
{
    for (size_t writes = 0; writes <= 4; writes++) {
        struct books books;
        open_books(&books, "{}");
        submit(&books, "'gpus': 1");
        for (int64_t id = 2; id <= 5; id++) {
            submit(&books, "'gpus': 2, 'labels': {'team': 'x'}");
            pass(&books, 9 * HOUR);
            end_member(&books, (struct member_id){id, 1, 0}, 0, 0);
        }
        books.last_write = books.writes + writes;
        govern(&books, "history: {keep_attempts: 2}");
        assert_true(books.writes >= books.last_write);
        books.last_write = 0;
        for (int load = 0; load < 3; load++, reload(&books), pass(&books, 0)) {
            assert_string_equal(ask(&books, "by=day,label:team", "day gpu_hours"),
                                "2026-01-31 48; 2026-01-31 24; 2026-02-01 24; 2026-02-01 12");
            assert_string_equal(ask(&books, "", "job"), "1; 4; 5");
        }
        close_books(&books);
    }
}

UNIT_TEST(a_line_of_tokens_counts_once_however_it_is_repeated)
{
    struct books books;
    open_books(&books, "{}");
    int64_t hour = JANUARY_31 / HOUR;
    const struct token_line lines[] = {
        {{7, 0}, hour + 23, SLICE("/a"), SLICE("m"), {1, 10, 1}},
        {{7, 0}, hour + 23, SLICE("/a"), SLICE("m"), {2, 30, 5}},
        {{8, 0}, hour + 23, SLICE("/a"), SLICE("m"), {1, 100, 0}},
        {{7, 1}, hour + 24, SLICE("/a"), SLICE("m"), {1, 4, 4}},
        {{7, 2}, hour + 24, SLICE("/ab"), SLICE("m"), {1, 9, 9}},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(lines); i++) {
        ledger_count_tokens(books.ledger, &lines[i % COUNT_OF(lines)]);
        reload(&books);
    }
    assert_int_equal(books.writes, COUNT_OF(lines));
    assert_string_equal(ask(&books, "by=month,model,user&consumer=/a",
                            "month model user requests input_tokens output_tokens cost"),
                        "2026-01 m - 3 130 5 -; 2026-02 m - 1 4 4 -");
    close_books(&books);
}

UNIT_TEST(every_day_of_four_centuries_reads_back_as_it_is_written)
{
    struct buffer text = {0};
    int64_t first, last;
    for (int64_t day = 0; day < 146097; day++, text.size = 0) {
        calendar_format(&text, PERIOD_DAY, day);
        assert_true(calendar_parse(buffer_slice(&text), &first, &last));
        assert_int_equal(first, day);
    }
    calendar_format_time(&text, INT64_C(1709251199250));
    assert_string_equal(buffer_text(&text), "2024-02-29T23:59:59.250Z");
    assert_true(calendar_parse(SLICE("9999-12"), &first, &last));
    assert_int_equal(last, CALENDAR_LAST_DAY);
    assert_false(calendar_parse(SLICE("2100-02-29"), &first, &last));
    assert_false(calendar_parse(SLICE("2026-1-01"), &first, &last));
    assert_false(calendar_parse(SLICE("2026-01-"), &first, &last));
    buffer_free(&text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(earlier_time_keeps_its_price_and_an_unknown_price_is_not_zero),
        cmocka_unit_test(ownership_follows_the_siblings_over_time_and_is_shared_pro_rata),
        cmocka_unit_test(ownership_follows_plans_and_the_size_of_the_group),
        cmocka_unit_test(work_that_is_moved_to_another_group_is_owned_by_the_terms_there),
        cmocka_unit_test(periods_split_an_attempt_though_nothing_is_written_as_they_pass),
        cmocka_unit_test(an_end_that_is_heard_late_is_charged_to_when_it_happened),
        cmocka_unit_test(an_elastic_job_pays_for_each_member_while_it_has_it),
        cmocka_unit_test(evicted_and_lost_attempts_have_entries_of_their_own),
        cmocka_unit_test(an_attempt_that_is_not_requeued_is_lost_all_the_same),
        cmocka_unit_test(a_victim_whose_end_is_heard_late_is_charged_to_when_it_stopped),
        cmocka_unit_test(a_ledger_that_was_cut_off_behind_the_jobs_catches_up_once),
        cmocka_unit_test(old_attempts_count_once_wherever_a_crash_cuts_their_digest),
        cmocka_unit_test(a_line_of_tokens_counts_once_however_it_is_repeated),
        cmocka_unit_test(every_day_of_four_centuries_reads_back_as_it_is_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
