#include "store/sqlite.h"

#include <errno.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "store/writer.h"

enum {
    BUSY_MS = 2000,
    RESERVE_MIB = 16, /* the log grows to 4, and a checkpoint may add as much to the database */
};

/* With a write-ahead log and FULL, a commit is one append and one sync. Deleted records are
 * overwritten, since they include jobs' environments. */
static const char setup[] =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST;"
    "CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, value BLOB NOT NULL);"
    "CREATE TABLE IF NOT EXISTS leader (id INTEGER PRIMARY KEY, epoch INTEGER NOT NULL);";

enum statement {
    BEGIN_WRITE,
    BEGIN_READ,
    COMMIT,
    ROLLBACK,
    SET_EPOCH,
    GET_EPOCH,
    PUT,
    DELETE,
    LIST,
    STATEMENT_COUNT,
};

static const char *const statement_texts[] = {
    [BEGIN_WRITE] = "BEGIN IMMEDIATE",
    [BEGIN_READ] = "BEGIN",
    [COMMIT] = "COMMIT",
    [ROLLBACK] = "ROLLBACK",
    [SET_EPOCH] = "REPLACE INTO leader VALUES (1, ?1)",
    [GET_EPOCH] = "SELECT coalesce(max(epoch), 0) FROM leader",
    [PUT] = "INSERT INTO records VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2",
    [DELETE] = "DELETE FROM records WHERE key = ?1",
    [LIST] = "SELECT key, value FROM records ORDER BY key",
};

struct connection {
    const char *path;
    sqlite3 *database;
    sqlite3_stmt *statements[STATEMENT_COUNT];
};

struct sqlite_store {
    struct store store;
    char *path;
    struct connection connection; /* the writer's during a commit, and else the loop's */
    struct writer *writer;
};

static bool fail(struct connection *connection, struct error *error)
{
    int code = sqlite3_errcode(connection->database);
    bool is_system = code == SQLITE_IOERR || code == SQLITE_CANTOPEN;
    int cause = is_system ? sqlite3_system_errno(connection->database) : 0;
    if (code == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT)
        return error_set(error, ERROR_FAILED, "the disk that holds %s is full; make room there",
                         connection->path);
    error_fill(error, ERROR_FAILED, "%s: %s", connection->path,
               sqlite3_errmsg(connection->database));
    if (cause)
        error_append(error, " (%s)", strerror(cause));
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        error_append(error, "; move its files away, and run `tutti restore` with a backup");
    return false;
}

static bool execute(struct connection *connection, enum statement which, struct error *error)
{
    bool ok = sqlite3_step(connection->statements[which]) == SQLITE_DONE || fail(connection, error);
    sqlite3_reset(connection->statements[which]);
    return ok;
}

static bool get_epoch(struct connection *connection, int64_t *epoch, struct error *error)
{
    sqlite3_stmt *query = connection->statements[GET_EPOCH];
    bool ok = sqlite3_step(query) == SQLITE_ROW || fail(connection, error);
    if (ok)
        *epoch = sqlite3_column_int64(query, 0);
    sqlite3_reset(query);
    return ok;
}

/* Commits the transaction if all has gone well, and else undoes it. */
static bool conclude(struct connection *connection, bool ok, struct error *error)
{
    if (ok && execute(connection, COMMIT, error))
        return true;
    execute(connection, ROLLBACK, &(struct error){0});
    return false;
}

static struct slice column(sqlite3_stmt *query, int index)
{
    const char *data = sqlite3_column_blob(query, index);
    return (struct slice){data, (size_t)sqlite3_column_bytes(query, index)};
}

static bool list(struct connection *connection, const atomic_bool *stop, store_visit_fn *visit,
                 void *context, struct error *error)
{
    sqlite3_stmt *query = connection->statements[LIST];
    bool ok = true;
    for (int status; ok && (status = sqlite3_step(query)) != SQLITE_DONE;) {
        if (status != SQLITE_ROW)
            ok = fail(connection, error);
        else if (stop && *stop)
            ok = error_set(error, ERROR_FAILED, "the reading was stopped");
        else
            ok = visit(context, column(query, 0), column(query, 1), error);
    }
    sqlite3_reset(query);
    return ok;
}

/* Disconnect whether or not this succeeds. */
static bool connect_to(struct connection *connection, const char *path, const char *preamble,
                       struct error *error)
{
    *connection = (struct connection){path};
    if (sqlite3_open_v2(path, &connection->database, SQLITE_OPEN_READWRITE, NULL) ||
        sqlite3_busy_timeout(connection->database, BUSY_MS) ||
        sqlite3_exec(connection->database, preamble, NULL, NULL, NULL))
        return fail(connection, error);
    for (size_t i = 0; i < STATEMENT_COUNT; i++) {
        if (sqlite3_prepare_v2(connection->database, statement_texts[i], -1,
                               &connection->statements[i], NULL))
            return fail(connection, error);
    }
    /* The log's index cannot be made on a full disk, so it stays for the next start. The log stays
     * with it, but is emptied. */
    sqlite3_file_control(connection->database, "main", SQLITE_FCNTL_PERSIST_WAL, &(int){1});
    return !sqlite3_exec(connection->database, "PRAGMA journal_size_limit = 8388608", NULL, NULL,
                         NULL) ||
           fail(connection, error);
}

static void disconnect(struct connection *connection)
{
    for (size_t i = 0; i < STATEMENT_COUNT; i++)
        sqlite3_finalize(connection->statements[i]);
    sqlite3_close(connection->database);
}

static bool apply(struct connection *connection, const struct store_operation *operation,
                  struct error *error)
{
    enum statement which = operation->value.data ? PUT : DELETE;
    sqlite3_stmt *statement = connection->statements[which];
    sqlite3_bind_text(statement, 1, operation->key, -1, SQLITE_STATIC);
    if (which == PUT)
        sqlite3_bind_blob64(statement, 2, operation->value.data, operation->value.size,
                            SQLITE_STATIC);
    return execute(connection, which, error);
}

static bool write_commit(void *context, const struct store_commit *commit, struct error *error)
{
    struct connection *connection = context;
    int64_t epoch = 0;
    bool ok = execute(connection, BEGIN_WRITE, error) && get_epoch(connection, &epoch, error);
    if (ok && epoch != commit->epoch)
        ok = error_set(error, ERROR_FAILED, "%s: another broker has taken over", connection->path);
    for (size_t i = 0; ok && i < commit->count; i++)
        ok = apply(connection, &commit->operations[i], error);
    return conclude(connection, ok, error);
}

static struct sqlite_store *self_of(struct store *store)
{
    return CONTAINER_OF(store, struct sqlite_store, store);
}

static void commit(struct store *store, int64_t epoch, const struct store_operation *operations,
                   size_t count, store_done_fn *done, void *context)
{
    writer_begin(self_of(store)->writer,
                 &(struct store_commit){epoch, operations, count, done, context});
}

static bool begin_epoch(struct connection *connection, int64_t *epoch, struct error *error)
{
    int64_t last = 0;
    bool ok = execute(connection, BEGIN_WRITE, error) && get_epoch(connection, &last, error);
    int64_t next = (last > *epoch ? last : *epoch) + 1;
    sqlite3_bind_int64(connection->statements[SET_EPOCH], 1, next);
    if (!conclude(connection, ok && execute(connection, SET_EPOCH, error), error))
        return false;
    *epoch = next;
    return true;
}

static bool load(struct store *store, int64_t *epoch, store_visit_fn *visit, void *context,
                 struct error *error)
{
    struct connection *connection = &self_of(store)->connection;
    /* On a full disk, this lets the log be written from its start again. */
    sqlite3_wal_checkpoint(connection->database, NULL);
    return begin_epoch(connection, epoch, error) && list(connection, NULL, visit, context, error);
}

static bool scan(struct store *store, const atomic_bool *stop, int64_t *epoch,
                 store_visit_fn *visit, void *context, struct error *error)
{
    struct connection own;
    bool ok = connect_to(&own, self_of(store)->path, "", error) &&
              execute(&own, BEGIN_READ, error) && get_epoch(&own, epoch, error) &&
              list(&own, stop, visit, context, error);
    disconnect(&own);
    return ok;
}

static bool check_room(struct store *store, struct error *error)
{
    const char *path = self_of(store)->path;
    struct statvfs disk;
    return statvfs(path, &disk) != 0 || disk.f_blocks == 0 ||
           (uint64_t)disk.f_bavail * disk.f_frsize >= (uint64_t)RESERVE_MIB << 20 ||
           error_set(error, ERROR_FAILED,
                     "the disk that holds the store, %s, is full or has under %d MiB free, so no "
                     "new work is accepted; make room there",
                     path, RESERVE_MIB);
}

static void close_store(struct store *store)
{
    struct sqlite_store *self = self_of(store);
    writer_stop(self->writer);
    disconnect(&self->connection);
    free(self->path);
    free(self);
}

struct store *sqlite_store_open(uv_loop_t *loop, const char *path, struct error *error)
{
    struct sqlite_store *self = MEMORY_NEW(struct sqlite_store);
    self->store = (struct store){load, commit, close_store, .scan = scan, .check_room = check_room};
    self->path = text_copy(path);
    /* SQLite would make the file readable by all; its other files copy this one's mode. */
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        close(fd);
    if (connect_to(&self->connection, self->path, setup, error) &&
        (self->writer = writer_start(loop, write_commit, &self->connection, error)))
        return &self->store;
    close_store(&self->store);
    return NULL;
}
