/* `tutti backup` and `tutti restore`. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/backup_file.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "cli/session.h"
#include "cli/site.h"
#include "os/file.h"
#include "store/open.h"
#include "store/restore.h"

/* A store that is used directly, with no broker between. */
struct direct {
    char *state_dir;
    struct config *config;
    struct secret cluster;
    bool has_loop;
    uv_loop_t loop;
};

static bool find_store(struct direct *direct, const struct invocation *invocation,
                       struct error *error)
{
    signal(SIGXFSZ, SIG_IGN);
    return (direct->state_dir = client_state_dir(invocation->state, error)) &&
           (direct->config = site_read(invocation_value(invocation, "config"), CONFIG_LIVE, error));
}

static bool read_cluster_name(struct direct *direct, const char *advice, struct error *error)
{
    char *path = text_format("%s/" SECRET_CLUSTER_FILE, direct->state_dir);
    struct buffer text = {0};
    struct secret key;
    bool ok = file_read(path, 4096, &text, error);
    if (!ok)
        error_append(error, "; %s", advice);
    else if (!(ok = secret_load(path, &key, error)))
        error_fill(error, ERROR_FAILED, "%s is damaged; %s", path, advice);
    else
        direct->cluster = store_cluster_name(&key);
    buffer_free(&text);
    free(path);
    return ok;
}

static struct store *open_store(struct direct *direct, struct error *error)
{
    if ((direct->has_loop = uv_loop_init(&direct->loop) == 0))
        return store_open(&direct->loop, &direct->config->store, direct->state_dir, error);
    error_fill(error, ERROR_FAILED, "cannot start an event loop");
    return NULL;
}

static void free_direct(struct direct *direct)
{
    if (direct->has_loop) {
        uv_run(&direct->loop, UV_RUN_DEFAULT);
        uv_loop_close(&direct->loop);
    }
    config_destroy(direct->config);
    free(direct->state_dir);
}

static void describe_store(const struct direct *direct, struct buffer *out)
{
    const struct store_settings *settings = &direct->config->store;
    if (settings->is_etcd)
        buffer_printf(out, "%s in etcd at %s", settings->prefix,
                      settings->endpoints.items[0].authority);
    else
        buffer_printf(out, "SQLite in %s", direct->state_dir);
}

static int open_lock(const char *state_dir, int flags)
{
    char *path = text_format("%s/lock", state_dir);
    int fd = open(path, flags | O_CLOEXEC, 0600);
    free(path);
    return fd;
}

/* One whose lock this user may not look at is taken to run, and says for itself who may call. */
static bool broker_runs_in(const char *state_dir)
{
    struct flock lock = {.l_type = F_WRLCK};
    int fd = open_lock(state_dir, O_RDONLY);
    if (fd < 0)
        return errno == EACCES;
    bool runs = fcntl(fd, F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
    close(fd);
    return runs;
}

static bool has_broker(const struct invocation *invocation)
{
    const char *address = getenv("TUTTI_ADDR");
    if (invocation_value(invocation, "config"))
        return false;
    if (address && address[0] && !invocation->state)
        return true;
    char *state_dir = client_state_dir(invocation->state, &(struct error){0});
    bool runs = state_dir && broker_runs_in(state_dir);
    free(state_dir);
    return runs;
}

static bool fetch_backup(const struct invocation *invocation, struct backup_file *file,
                         struct buffer *source, struct error *error)
{
    struct session session;
    struct frame frame = {FRAME_ITEM};
    bool ok = session_open(&session, invocation, error);
    if (ok)
        client_start(&session.client, "store.backup", (struct slice){0});
    while (ok && frame.type == FRAME_ITEM && (ok = client_next(&session.client, &frame, error))) {
        if (frame.type == FRAME_ITEM)
            ok = backup_file_write(file, msgpack_bytes(frame.payload), error);
        else if (frame.type == FRAME_FAIL)
            ok = frame_read_fail(frame.payload, error);
    }
    session_close(&session);
    buffer_append_text(source, "the running broker's store");
    return ok;
}

/* Opening it would make one. */
static bool check_exists(const struct direct *direct, struct error *error)
{
    char *path = text_format("%s/" STORE_SQLITE_FILE, direct->state_dir);
    bool ok = direct->config->store.is_etcd || access(path, F_OK) == 0 ||
              error_invalid(error,
                            "no broker runs in %s, and it has no " STORE_SQLITE_FILE "; for a "
                            "cluster in etcd, name its configuration with -c",
                            direct->state_dir);
    free(path);
    return ok;
}

static bool read_backup(const struct invocation *invocation, struct backup_file *file,
                        struct buffer *source, struct error *error)
{
    struct direct direct = {0};
    struct store *store = NULL;
    bool ok = find_store(&direct, invocation, error) &&
              read_cluster_name(&direct, "give a broker's state folder with --state", error) &&
              check_exists(&direct, error) && (store = open_store(&direct, error));
    if (ok) {
        describe_store(&direct, source);
        ok = ((!store->check_cluster || store->check_cluster(store, direct.cluster.text, error)) &&
              archive_write(store, direct.cluster.text, NULL,
                            &(struct archive_sink){backup_file_write, file}, error)) ||
             error_prefix(error, "cannot back up %s", buffer_text(source));
        if (!ok && error->code == ERROR_DENIED)
            error_append(error, "; give the state folder of one of its brokers with --state");
        store->close(store);
    }
    free_direct(&direct);
    return ok;
}

static int command_backup(struct invocation *invocation, struct error *error)
{
    struct backup_file file;
    struct buffer told = {0};
    signal(SIGXFSZ, SIG_IGN);
    bool ok =
        backup_file_create(&file, invocation->operands.items[0], error) &&
        (has_broker(invocation) ? fetch_backup : read_backup)(invocation, &file, &told, error) &&
        backup_file_publish(&file, error);
    if (ok) {
        buffer_append_text(&told, " (");
        units_format_size(&told, file.size);
        print_notice("backed up %s); a restore also needs the state folder's " SECRET_CLUSTER_FILE,
                     buffer_text(&told));
    }
    backup_file_close(&file);
    buffer_free(&told);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

static bool check_key(struct direct *direct, const struct archive *archive, struct error *error)
{
    static const char advice[] = "copy it from a state folder of the cluster that was backed up";
    return read_cluster_name(direct, advice, error) &&
           (slice_is(archive->cluster, direct->cluster.text) ||
            error_set(error, ERROR_FAILED, "%s/" SECRET_CLUSTER_FILE " is another cluster's; %s",
                      direct->state_dir, advice));
}

/* It also keeps a broker from starting there meanwhile. */
static bool lock_state(const char *state_dir, int *fd, struct error *error)
{
    if ((*fd = open_lock(state_dir, O_RDWR | O_CREAT)) < 0)
        return error_system(error, "cannot lock %s", state_dir);
    return fcntl(*fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0 ||
           error_set(error, ERROR_FAILED, "tutti is running in %s; stop it first", state_dir);
}

static void report_restore(const struct direct *direct, const struct archive *archive)
{
    struct buffer target = {0};
    describe_store(direct, &target);
    char when[64] = "";
    struct tm parts;
    if (localtime_r(&(time_t){archive->created_at_ms / 1000}, &parts))
        strftime(when, sizeof(when), "%F %T %Z", &parts);
    print_notice("restored %" PRId64 " records, as of %s, to %s", archive->record_count, when,
                 buffer_text(&target));
    buffer_free(&target);
}

static int command_restore(struct invocation *invocation, struct error *error)
{
    struct direct direct = {0};
    struct buffer bytes = {0};
    struct archive archive;
    struct store *store;
    int lock = -1;
    bool ok =
        find_store(&direct, invocation, error) &&
        backup_file_read(invocation->operands.items[0], &bytes, &archive, error) &&
        check_key(&direct, &archive, error) && lock_state(direct.state_dir, &lock, error) &&
        (store = open_store(&direct, error)) &&
        restore_run(&direct.loop, store, &archive, invocation_value(invocation, "replace"), error);
    if (ok)
        report_restore(&direct, &archive);
    free_direct(&direct);
    buffer_free(&bytes);
    if (lock >= 0)
        close(lock);
    return ok ? EXIT_SUCCESS : COMMAND_FAILED;
}

static const struct own_flag backup_flags[] = {
    {"config", "FILE", "read the store that this names, and ask no broker", 'c'},
    {NULL},
};

static const struct own_flag restore_flags[] = {
    {"config", "FILE", "names the store; without it, SQLite in the state folder", 'c'},
    {"replace", NULL, "erase what the store holds"},
    {NULL},
};

const struct command backup_commands[] = {
    {"backup", "FILE", "Copy the store to a file, whether or not its broker runs",
     "tutti backup monday.backup", command_backup, FLAGS_STATE, 1, 1, .own_flags = backup_flags},
    {"restore", "FILE", "Put a backup in a store, of either kind",
     "tutti restore monday.backup -c etcd.yaml", command_restore, FLAGS_STATE, 1, 1,
     .own_flags = restore_flags},
    {NULL},
};
