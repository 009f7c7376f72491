/* The journal over real SQLite, with a store between them that can fail any one commit. */
#include "unit.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "store/journal.h"
#include "store/sqlite.h"

struct rig {
    struct store faulty;
    struct store *real;
    char folder[32];
    char *path;
    uv_loop_t loop;
    struct journal *journal;
    int commits;
    int fail_at;       /* the number of the commit that fails, or 0 */
    bool fails_landed; /* it reaches the disk all the same */
    store_done_fn *done;
    void *done_context;
    bool failed;
    bool answered;
    bool acknowledged;
    struct journal_waiter waiter;
    struct buffer seen; /* "KEY=FIRST BYTE*SIZE " for each record */
};

static struct rig *rig_of(struct store *store)
{
    return CONTAINER_OF(store, struct rig, faulty);
}

static bool faulty_load(struct store *store, int64_t *epoch, store_visit_fn *visit, void *context,
                        struct error *error)
{
    struct store *real = rig_of(store)->real;
    return real->load(real, epoch, visit, context, error);
}

static void report_failure(void *context, const struct error *real_error)
{
    (void)real_error;
    struct rig *rig = context;
    rig->done(rig->done_context, &(struct error){ERROR_FAILED, "planted"});
}

static void faulty_commit(struct store *store, int64_t epoch,
                          const struct store_operation *operations, size_t count,
                          store_done_fn *done, void *context)
{
    struct rig *rig = rig_of(store);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < i; j++)
            assert_string_not_equal(operations[i].key, operations[j].key);
    }
    rig->done = done;
    rig->done_context = context;
    if (++rig->commits == rig->fail_at)
        rig->real->commit(rig->real, epoch, operations, rig->fails_landed ? count : 0,
                          report_failure, rig);
    else
        rig->real->commit(rig->real, epoch, operations, count, done, context);
}

static void faulty_close(struct store *store)
{
    rig_of(store)->real->close(rig_of(store)->real);
}

static void note_failure(void *context, const struct error *error)
{
    (void)error;
    ((struct rig *)context)->failed = true;
}

static bool note_record(void *context, struct slice key, struct slice value, struct error *error)
{
    (void)error;
    for (size_t i = 1; i < value.size; i++) {
        if (value.data[i] != value.data[0])
            fail_msg("%.*s mixes two writes", SLICE_ARGS(key));
    }
    buffer_printf(context, "%.*s=%c*%zu ", SLICE_ARGS(key), value.size ? value.data[0] : '-',
                  value.size);
    return true;
}

static const char *reload(struct rig *rig)
{
    struct error error;
    rig->seen.size = 0;
    if (!journal_load(rig->journal, note_record, &rig->seen, &error))
        fail_msg("%s", error.message);
    return buffer_text(&rig->seen);
}

static void open_rig(struct rig *rig)
{
    struct error error;
    *rig = (struct rig){{faulty_load, faulty_commit, faulty_close}, .folder = "/tmp/tutti-XXXXXX"};
    assert_non_null(mkdtemp(rig->folder));
    rig->path = text_format("%s/db", rig->folder);
    uv_loop_init(&rig->loop);
    assert_non_null(rig->real = sqlite_store_open(&rig->loop, rig->path, &error));
    rig->journal = journal_create(&rig->faulty, note_failure, rig);
    reload(rig);
}

static void close_rig(struct rig *rig)
{
    journal_destroy(rig->journal);
    uv_run(&rig->loop, UV_RUN_DEFAULT);
    uv_loop_close(&rig->loop);
    static const char *const endings[] = {"", "-wal", "-shm"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        char *path = text_format("%s%s", rig->path, endings[i]);
        unlink(path);
        free(path);
    }
    assert_int_equal(rmdir(rig->folder), 0);
    free(rig->path);
    buffer_free(&rig->seen);
}

static void on_answer(struct journal_waiter *waiter, const struct error *error)
{
    struct rig *rig = CONTAINER_OF(waiter, struct rig, waiter);
    rig->answered = true;
    rig->acknowledged = !error;
}

static bool sync_rig(struct rig *rig)
{
    rig->answered = false;
    rig->waiter.done = on_answer;
    journal_seal(rig->journal);
    journal_await(rig->journal, &rig->waiter);
    while (!rig->answered)
        uv_run(&rig->loop, UV_RUN_ONCE);
    return rig->acknowledged;
}

static void put(struct rig *rig, const char *key, char byte, size_t size)
{
    char *value = memory_alloc(size);
    memset(value, byte, size);
    journal_put(rig->journal, key, (struct slice){value, size});
    free(value);
}

UNIT_TEST(changes_that_arrive_during_a_commit_share_the_next)
{
    struct rig rig;
    open_rig(&rig);
    for (int i = 0; i < 50; i++) {
        put(&rig, "a", (char)('A' + i), 1);
        put(&rig, "b", 'b', 0);
        journal_seal(rig.journal);
    }
    journal_delete(rig.journal, "b");
    put(&rig, "c", 'c', 0);
    assert_true(sync_rig(&rig));
    assert_int_equal(rig.commits, 2);
    assert_string_equal(reload(&rig), "a=r*1 c=-*0 ");
    close_rig(&rig);
}

UNIT_TEST(a_change_that_fits_one_commit_is_never_split)
{
    struct rig rig;
    open_rig(&rig);
    rig.fail_at = 3;
    for (int change = 0; change < 3; change++) {
        for (int i = 0; i < 100; i++) {
            char key[16];
            snprintf(key, sizeof(key), "k%d", i);
            put(&rig, key, (char)('x' + change), 1);
        }
        journal_seal(rig.journal);
    }
    assert_false(sync_rig(&rig));
    assert_true(rig.failed);
    assert_null(strpbrk(reload(&rig), "xz"));
    close_rig(&rig);
}

static bool count_chunks(void *context, struct slice key, struct slice value, struct error *error)
{
    (void)value, (void)error;
    *(int *)context += slice_starts_with(key, "#");
    return true;
}

/* False once `fail_at` is beyond the last commit. */
static bool rewrite_a_large_record(int fail_at, bool landed)
{
    struct rig rig;
    open_rig(&rig);
    put(&rig, "big", 'o', 2 << 20);
    assert_true(sync_rig(&rig));
    rig.fail_at = rig.commits + fail_at;
    rig.fails_landed = landed;
    put(&rig, "big", 'n', 3 << 20);
    bool acknowledged = sync_rig(&rig);
    rig.fail_at = 0;
    bool is_new = strcmp(reload(&rig), "big=n*3145728 ") == 0;
    if (!is_new) {
        assert_false(acknowledged);
        assert_string_equal(buffer_text(&rig.seen), "big=o*2097152 ");
    }
    assert_true(sync_rig(&rig));
    int chunks = 0;
    assert_true(rig.real->load(rig.real, &(int64_t){0}, count_chunks, &chunks, &(struct error){0}));
    assert_int_equal(chunks, is_new ? 6 : 4);
    close_rig(&rig);
    return !acknowledged;
}

UNIT_TEST(a_large_record_is_old_or_new_whichever_commit_fails)
{
    for (int landed = 0; landed <= 1; landed++) {
        int fail_at = 1;
        while (rewrite_a_large_record(fail_at, landed))
            fail_at++;
        assert_true(fail_at > 3);
    }
}

UNIT_TEST(a_writer_of_an_old_epoch_changes_nothing)
{
    struct rig rig;
    struct error error;
    open_rig(&rig);
    struct store *usurper = sqlite_store_open(&rig.loop, rig.path, &error);
    int64_t epoch = 0;
    assert_true(usurper->load(usurper, &epoch, note_record, &rig.seen, &error));
    assert_int_equal(epoch, journal_epoch(rig.journal) + 1);
    usurper->close(usurper);
    put(&rig, "late", 'l', 1);
    assert_false(sync_rig(&rig));
    assert_string_equal(reload(&rig), "");
    close_rig(&rig);
}

static void note_done(void *context, const struct error *error)
{
    assert_null(error);
    *(bool *)context = true;
}

UNIT_TEST(a_newer_format_is_refused)
{
    struct rig rig;
    struct error error;
    open_rig(&rig);
    bool done = false;
    struct store_operation newer = {"!format", SLICE("2")};
    rig.real->commit(rig.real, journal_epoch(rig.journal), &newer, 1, note_done, &done);
    while (!done)
        uv_run(&rig.loop, UV_RUN_ONCE);
    assert_false(journal_load(rig.journal, note_record, &rig.seen, &error));
    assert_contains(error.message, "newer release");
    close_rig(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(changes_that_arrive_during_a_commit_share_the_next),
        cmocka_unit_test(a_change_that_fits_one_commit_is_never_split),
        cmocka_unit_test(a_large_record_is_old_or_new_whichever_commit_fails),
        cmocka_unit_test(a_writer_of_an_old_epoch_changes_nothing),
        cmocka_unit_test(a_newer_format_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
