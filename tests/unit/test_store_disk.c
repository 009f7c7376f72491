/* SQLite, the journal and restores, on a disk that fails its Nth write or sync, for every N. */
#include "unit.h"

#include <sqlite3.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "store/journal.h"
#include "store/restore.h"
#include "store/sqlite.h"

enum {
    CHANGES = 6,
};

/* SQLite's own file system, which it lets a program wrap only for the whole process. Nothing is
 * really synced, since no test can tell. */
static struct {
    sqlite3_vfs wrapper;
    sqlite3_vfs *real;
    const sqlite3_io_methods *real_methods[2]; /* of the database, and of its other files */
    sqlite3_io_methods methods[2];
    int countdown;   /* the call that fails; 0 for none */
    bool stays_down; /* so do all after it */
    bool has_failed;
} disk;

static bool is_down(void)
{
    if (disk.countdown && --disk.countdown == 0)
        return disk.has_failed = true;
    return disk.has_failed && disk.stays_down;
}

/* The first write that fails is torn. */
static int write_or_fail(sqlite3_file *file, const void *data, int size, sqlite3_int64 offset)
{
    bool is_first = !disk.has_failed;
    if (!is_down())
        return disk.real_methods[0]->xWrite(file, data, size, offset);
    if (is_first)
        disk.real_methods[0]->xWrite(file, data, size / 2, offset);
    return SQLITE_FULL;
}

static int sync_or_fail(sqlite3_file *file, int flags)
{
    (void)file, (void)flags;
    return is_down() ? SQLITE_IOERR_FSYNC : SQLITE_OK;
}

static int open_wrapped(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags, int *got)
{
    (void)vfs;
    int status = disk.real->xOpen(disk.real, name, file, flags, got);
    size_t kind = !(flags & SQLITE_OPEN_MAIN_DB);
    if (status == SQLITE_OK) {
        disk.methods[kind] = *(disk.real_methods[kind] = file->pMethods);
        disk.methods[kind].xWrite = write_or_fail;
        disk.methods[kind].xSync = sync_or_fail;
        file->pMethods = &disk.methods[kind];
    }
    return status;
}

static void plant(int countdown, bool stays_down)
{
    disk.countdown = countdown;
    disk.stays_down = stays_down;
    disk.has_failed = false;
}

struct rig {
    char folder[32];
    char *path;
    uv_loop_t loop;
    struct store *store;
    struct journal *journal;
    struct journal_waiter waiter;
    bool answered;
    bool acknowledged;
    struct error error;
    struct buffer seen; /* the first byte of each record */
};

static void open_rig(struct rig *rig)
{
    *rig = (struct rig){.folder = "/tmp/tutti-XXXXXX"};
    assert_non_null(mkdtemp(rig->folder));
    rig->path = text_format("%s/db", rig->folder);
    uv_loop_init(&rig->loop);
}

static void stop(struct rig *rig)
{
    journal_destroy(rig->journal);
    rig->journal = NULL;
    uv_run(&rig->loop, UV_RUN_DEFAULT);
}

static void close_rig(struct rig *rig)
{
    stop(rig);
    sqlite3 *database;
    sqlite3_stmt *check;
    sqlite3_open(rig->path, &database);
    assert_int_equal(sqlite3_prepare_v2(database, "PRAGMA integrity_check", -1, &check, NULL), 0);
    assert_int_equal(sqlite3_step(check), SQLITE_ROW);
    assert_string_equal(sqlite3_column_text(check, 0), "ok");
    sqlite3_finalize(check);
    sqlite3_close(database);
    uv_loop_close(&rig->loop);
    unlink(rig->path);
    assert_int_equal(rmdir(rig->folder), 0);
    free(rig->path);
    buffer_free(&rig->seen);
}

static void note_failure(void *context, const struct error *error)
{
    ((struct rig *)context)->error = *error;
}

static bool note_record(void *context, struct slice key, struct slice value, struct error *error)
{
    (void)key, (void)error;
    assert_memory_equal(value.data, value.data + 1, value.size - 1);
    buffer_append(context, value.data, 1);
    return true;
}

static bool load(struct rig *rig)
{
    if (!rig->journal && (rig->store = sqlite_store_open(&rig->loop, rig->path, &rig->error)))
        rig->journal = journal_create(rig->store, note_failure, rig);
    rig->seen.size = 0;
    return rig->journal && journal_load(rig->journal, note_record, &rig->seen, &rig->error);
}

static void on_answer(struct journal_waiter *waiter, const struct error *error)
{
    struct rig *rig = CONTAINER_OF(waiter, struct rig, waiter);
    rig->answered = true;
    rig->acknowledged = !error;
}

/* One change, which fills that many records with one byte. */
static bool fill(struct rig *rig, char byte, int count, size_t size)
{
    char *value = memset(memory_alloc(size), byte, size);
    for (int i = 0; i < count; i++) {
        char key[16];
        snprintf(key, sizeof(key), "k%d", i);
        journal_put(rig->journal, key, (struct slice){value, size});
    }
    free(value);
    rig->answered = false;
    rig->waiter.done = on_answer;
    journal_seal(rig->journal);
    journal_await(rig->journal, &rig->waiter);
    while (!rig->answered)
        uv_run(&rig->loop, UV_RUN_ONCE);
    return rig->acknowledged;
}

/* From the store's first byte to its close. False once `countdown` is beyond the last call. */
static bool live_through(int countdown, bool stays_down, bool restarts)
{
    struct rig rig;
    open_rig(&rig);
    plant(countdown, stays_down);
    char stored = '0';
    bool ok = load(&rig);
    while (ok && stored < '0' + CHANGES &&
           (ok = fill(&rig, (char)(stored + 1), 3, 900 * (size_t)(stored + 1 - '0')))) {
        stored++;
        if (stored == '0' + CHANGES / 2)
            ok = load(&rig);
    }
    if (!ok && !strstr(rig.error.message, "disk I/O error"))
        assert_contains(rig.error.message, "is full; make room");
    int64_t epoch = rig.journal ? journal_epoch(rig.journal) : 0;
    if (restarts)
        stop(&rig);
    bool has_failed = disk.has_failed;
    plant(0, false);
    if (!load(&rig))
        fail_msg("after call %d failed: %s", countdown, rig.error.message);
    assert_true(journal_epoch(rig.journal) > epoch);
    const char *seen = rig.seen.size ? buffer_text(&rig.seen) : "000";
    assert_in_range(seen[0], stored, stored + !ok);
    assert_string_equal(seen, ((char[]){seen[0], seen[0], seen[0], '\0'}));
    assert_true(fill(&rig, 'z', 3, 10) && load(&rig));
    assert_string_equal(buffer_text(&rig.seen), "zzz");
    close_rig(&rig);
    return has_failed;
}

UNIT_TEST(whichever_write_or_sync_fails_what_was_acknowledged_is_there_and_whole)
{
    for (int mode = 0; mode < 4; mode++) {
        int countdown = 1;
        while (live_through(countdown, mode & 1, mode & 2))
            countdown++;
        assert_true(countdown > 80);
    }
}

static bool keep(void *context, struct slice bytes, struct error *error)
{
    (void)error;
    buffer_append_slice(context, bytes);
    return true;
}

UNIT_TEST(a_store_that_cannot_be_written_can_be_backed_up)
{
    struct rig rig;
    open_rig(&rig);
    assert_true(load(&rig) && fill(&rig, 'a', 2, 600000));
    plant(1, true);
    assert_false(fill(&rig, 'b', 2, 10));
    stop(&rig);
    assert_false(load(&rig));
    struct buffer bytes = {0};
    assert_true(
        archive_write(rig.store, "ours", NULL, &(struct archive_sink){keep, &bytes}, &rig.error));
    assert_true(bytes.size > 1200000);
    buffer_free(&bytes);
    plant(0, false);
    assert_true(load(&rig));
    assert_string_equal(buffer_text(&rig.seen), "aa");
    close_rig(&rig);
}

static struct buffer make_backup(int count)
{
    struct rig rig;
    struct buffer bytes = {0};
    open_rig(&rig);
    assert_true(load(&rig) && fill(&rig, 'n', count, 2));
    assert_true(
        archive_write(rig.store, "ours", NULL, &(struct archive_sink){keep, &bytes}, &rig.error));
    close_rig(&rig);
    return bytes;
}

UNIT_TEST(a_backup_with_any_byte_changed_or_any_end_cut_off_is_refused)
{
    struct buffer bytes = make_backup(3);
    struct archive archive;
    struct error error;
    for (size_t i = 0; i < bytes.size; i++) {
        assert_false(archive_read((struct slice){bytes.data, i}, &archive, &error));
        bytes.data[i] ^= 1;
        assert_false(archive_read(buffer_slice(&bytes), &archive, &error));
        bytes.data[i] ^= 1;
    }
    assert_true(archive_read(buffer_slice(&bytes), &archive, &error));
    assert_int_equal(archive.record_count, 4);
    buffer_free(&bytes);
}

static bool restore(struct rig *rig, const struct archive *archive, bool replaces)
{
    stop(rig);
    struct store *store = sqlite_store_open(&rig->loop, rig->path, &rig->error);
    return store && restore_run(&rig->loop, store, archive, replaces, &rig->error);
}

static bool holds(struct rig *rig, const char *byte, size_t count)
{
    return rig->seen.size == count && strspn(buffer_text(&rig->seen), byte) == count;
}

UNIT_TEST(a_restore_that_is_cut_short_leaves_the_old_or_the_new_or_a_refusal)
{
    struct buffer bytes = make_backup(300);
    struct archive archive;
    assert_true(archive_read(buffer_slice(&bytes), &archive, &(struct error){0}));
    int refusals = 0;
    bool has_failed = true;
    for (int countdown = 1; has_failed; countdown++) {
        struct rig rig;
        open_rig(&rig);
        assert_true(load(&rig) && fill(&rig, 'o', 400, 2));
        stop(&rig);
        plant(countdown, true);
        bool ok = restore(&rig, &archive, true);
        has_failed = disk.has_failed;
        plant(0, false);
        if (!load(&rig)) {
            refusals++;
            assert_contains(rig.error.message, "a restore that did not finish");
            assert_false(ok);
            assert_true(restore(&rig, &archive, false) && load(&rig) && holds(&rig, "n", 300));
        }
        assert_true(holds(&rig, "n", 300) || (!ok && holds(&rig, "o", 400)));
        close_rig(&rig);
    }
    assert_true(refusals > 10);
    buffer_free(&bytes);
}

int main(void)
{
    disk.wrapper = *(disk.real = sqlite3_vfs_find(NULL));
    disk.wrapper.zName = "failing";
    disk.wrapper.xOpen = open_wrapped;
    sqlite3_vfs_register(&disk.wrapper, true);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whichever_write_or_sync_fails_what_was_acknowledged_is_there_and_whole),
        cmocka_unit_test(a_store_that_cannot_be_written_can_be_backed_up),
        cmocka_unit_test(a_backup_with_any_byte_changed_or_any_end_cut_off_is_refused),
        cmocka_unit_test(a_restore_that_is_cut_short_leaves_the_old_or_the_new_or_a_refusal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
