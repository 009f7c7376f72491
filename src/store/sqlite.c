#include "store/sqlite.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"

/* With a write-ahead log and FULL, a commit is one append and one sync. Deleted records are
 * overwritten, since they include jobs' environments. */
static const char setup[] =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST;"
    "CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, value BLOB NOT NULL);"
    "CREATE TABLE IF NOT EXISTS leader (id INTEGER PRIMARY KEY, epoch INTEGER NOT NULL);"
    "INSERT OR IGNORE INTO leader VALUES (1, 0);";

enum statement {
    BEGIN,
    COMMIT,
    ROLLBACK,
    NEXT_EPOCH,
    GET_EPOCH,
    PUT,
    DELETE,
    LIST,
    STATEMENT_COUNT,
};

static const char *const statement_texts[] = {
    [BEGIN] = "BEGIN IMMEDIATE",
    [COMMIT] = "COMMIT",
    [ROLLBACK] = "ROLLBACK",
    [NEXT_EPOCH] = "UPDATE leader SET epoch = epoch + 1",
    [GET_EPOCH] = "SELECT epoch FROM leader",
    [PUT] = "INSERT INTO records VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2",
    [DELETE] = "DELETE FROM records WHERE key = ?1",
    [LIST] = "SELECT key, value FROM records ORDER BY key",
};

/* The writer thread owns the database and `commit` from the posting of `work` until it sets
 * `finished`; at all other times the loop's thread does. */
struct sqlite_store {
    struct store store;
    char *path;
    sqlite3 *database;
    sqlite3_stmt *statements[STATEMENT_COUNT];
    uv_thread_t writer;
    uv_sem_t work;
    uv_async_t wake;
    atomic_bool finished;
    atomic_bool closing;
    struct {
        int64_t epoch;
        const struct store_operation *operations;
        size_t count;
        store_done_fn *done;
        void *context;
        bool ok;
        struct error error;
    } commit;
};

static bool fail(struct sqlite_store *self, struct error *error)
{
    return error_set(error, ERROR_FAILED, "%s: %s", self->path, sqlite3_errmsg(self->database));
}

static bool execute(struct sqlite_store *self, enum statement which, struct error *error)
{
    bool ok = sqlite3_step(self->statements[which]) == SQLITE_DONE || fail(self, error);
    sqlite3_reset(self->statements[which]);
    return ok;
}

static bool get_epoch(struct sqlite_store *self, int64_t *epoch, struct error *error)
{
    sqlite3_stmt *query = self->statements[GET_EPOCH];
    bool ok = sqlite3_step(query) == SQLITE_ROW || fail(self, error);
    *epoch = sqlite3_column_int64(query, 0);
    sqlite3_reset(query);
    return ok;
}

static bool apply(struct sqlite_store *self, const struct store_operation *operation,
                  struct error *error)
{
    enum statement which = operation->value.data ? PUT : DELETE;
    sqlite3_stmt *statement = self->statements[which];
    sqlite3_bind_text(statement, 1, operation->key, -1, SQLITE_STATIC);
    if (which == PUT)
        sqlite3_bind_blob64(statement, 2, operation->value.data, operation->value.size,
                            SQLITE_STATIC);
    return execute(self, which, error);
}

static bool write_commit(struct sqlite_store *self, struct error *error)
{
    int64_t epoch = 0;
    bool ok = execute(self, BEGIN, error) && get_epoch(self, &epoch, error);
    if (ok && epoch != self->commit.epoch)
        ok = error_set(error, ERROR_FAILED, "%s: another broker has taken over", self->path);
    for (size_t i = 0; ok && i < self->commit.count; i++)
        ok = apply(self, &self->commit.operations[i], error);
    if (ok && execute(self, COMMIT, error))
        return true;
    execute(self, ROLLBACK, &(struct error){0});
    return false;
}

static void run_writer(void *context)
{
    struct sqlite_store *self = context;
    pthread_setname_np(pthread_self(), "store");
    for (uv_sem_wait(&self->work); !self->closing; uv_sem_wait(&self->work)) {
        self->commit.ok = write_commit(self, &self->commit.error);
        self->finished = true;
        uv_async_send(&self->wake);
    }
}

static void on_wake(uv_async_t *wake)
{
    struct sqlite_store *self = wake->data;
    if (atomic_exchange(&self->finished, false)) {
        struct error error = self->commit.error;
        self->commit.done(self->commit.context, self->commit.ok ? NULL : &error);
    }
}

static void commit(struct store *store, int64_t epoch, const struct store_operation *operations,
                   size_t count, store_done_fn *done, void *context)
{
    struct sqlite_store *self = CONTAINER_OF(store, struct sqlite_store, store);
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += strlen(operations[i].key) + operations[i].value.size;
    assert(count <= STORE_MAX_OPERATIONS && bytes <= STORE_MAX_COMMIT_BYTES);
    self->commit.epoch = epoch;
    self->commit.operations = operations;
    self->commit.count = count;
    self->commit.done = done;
    self->commit.context = context;
    uv_sem_post(&self->work);
}

static struct slice column(sqlite3_stmt *query, int index)
{
    const char *data = sqlite3_column_blob(query, index);
    return (struct slice){data, (size_t)sqlite3_column_bytes(query, index)};
}

static bool load(struct store *store, int64_t *epoch, store_visit_fn *visit, void *context,
                 struct error *error)
{
    struct sqlite_store *self = CONTAINER_OF(store, struct sqlite_store, store);
    bool ok = execute(self, NEXT_EPOCH, error) && get_epoch(self, epoch, error);
    sqlite3_stmt *list = self->statements[LIST];
    for (int status; ok && (status = sqlite3_step(list)) != SQLITE_DONE;) {
        ok = status == SQLITE_ROW ? visit(context, column(list, 0), column(list, 1), error)
                                  : fail(self, error);
    }
    sqlite3_reset(list);
    return ok;
}

static void close_database(struct sqlite_store *self)
{
    for (size_t i = 0; i < STATEMENT_COUNT; i++)
        sqlite3_finalize(self->statements[i]);
    sqlite3_close(self->database);
    free(self->path);
}

static void release(uv_handle_t *wake)
{
    free(wake->data);
}

static void close_store(struct store *store)
{
    struct sqlite_store *self = CONTAINER_OF(store, struct sqlite_store, store);
    self->closing = true;
    uv_sem_post(&self->work);
    uv_thread_join(&self->writer);
    uv_sem_destroy(&self->work);
    close_database(self);
    uv_close((uv_handle_t *)&self->wake, release);
}

static bool open_database(struct sqlite_store *self, struct error *error)
{
    /* SQLite would make the file readable by all; its other files copy this one's mode. */
    int fd = open(self->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        close(fd);
    if (sqlite3_open_v2(self->path, &self->database, SQLITE_OPEN_READWRITE, NULL) ||
        sqlite3_busy_timeout(self->database, 2000) ||
        sqlite3_exec(self->database, setup, NULL, NULL, NULL))
        return fail(self, error);
    for (size_t i = 0; i < STATEMENT_COUNT; i++) {
        if (sqlite3_prepare_v2(self->database, statement_texts[i], -1, &self->statements[i], NULL))
            return fail(self, error);
    }
    return true;
}

struct store *sqlite_store_open(uv_loop_t *loop, const char *path, struct error *error)
{
    struct sqlite_store *self = MEMORY_NEW(struct sqlite_store);
    self->store = (struct store){load, commit, close_store};
    self->path = text_copy(path);
    bool ok = open_database(self, error);
    if (ok && (uv_sem_init(&self->work, 0) || uv_thread_create(&self->writer, run_writer, self)))
        ok = error_set(error, ERROR_FAILED, "cannot start the store's thread");
    if (!ok) {
        close_database(self);
        free(self);
        return NULL;
    }
    uv_async_init(loop, &self->wake, on_wake);
    self->wake.data = self;
    return &self->store;
}
