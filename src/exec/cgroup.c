#include "exec/cgroup.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <sys/single_threaded.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/text.h"
#include "exec/cgroup_limits.h"
#include "os/clock.h"
#include "sense/sysfs.h"
#include "wire/msgpack.h"

enum {
    MAKE_TRIES = 100,
    DESTROY_LIMIT_MS = 60000, /* for a process that is stuck in the kernel */
    DESTROY_PERIOD_MS = 2,
};

const char *cgroup_controller_name(enum cgroup_controller controller)
{
    static const char *const names[] = {"memory", "cpu", "cpuset", "devices"};
    return names[controller];
}

struct cgroup cgroup_below(const struct cgroup *parent, const char *name)
{
    struct cgroup child = *parent;
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++) {
        if (parent->folders[each])
            child.folders[each] = text_format("%s/%s", parent->folders[each], name);
    }
    return child;
}

void cgroup_free(struct cgroup *cgroup)
{
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++)
        free(cgroup->folders[each]);
    *cgroup = (struct cgroup){0};
}

void cgroup_encode(const struct cgroup *cgroup, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++) {
        if (!cgroup->folders[each])
            continue;
        struct msgpack_open place =
            msgpack_begin_map(msgpack_field(map, cgroup_controller_name(each)));
        msgpack_put_text(msgpack_field(place, "folder"), cgroup->folders[each]);
        msgpack_put_int(msgpack_field(place, "version"), 1 + cgroup->is_v2[each]);
    }
}

struct cgroup cgroup_decode_below(struct slice map, const char *name)
{
    struct cgroup cgroup = {0};
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++) {
        struct slice place = msgpack_get(map, cgroup_controller_name(each));
        struct slice tree = msgpack_get_bytes(place, "folder");
        if (tree.size)
            cgroup.folders[each] = text_format("%.*s/%s", SLICE_ARGS(tree), name);
        cgroup.is_v2[each] = msgpack_get_int(place, "version", 1) == 2;
    }
    return cgroup;
}

bool cgroup_write(const char *folder, const char *file, const char *format, ...)
{
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    char *path = text_format("%s/%s", folder, file);
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool ok = fd >= 0 && write(fd, text.data, text.size) == (ssize_t)text.size;
    int cause = errno;
    if (fd >= 0)
        close(fd);
    free(path);
    buffer_free(&text);
    errno = cause;
    return ok;
}

/* That controller's folder, or NULL if an earlier one has the same. */
static const char *distinct_folder(const struct cgroup *cgroup, enum cgroup_controller controller)
{
    const char *folder = cgroup->folders[controller];
    for (enum cgroup_controller earlier = 0; folder && earlier < controller; earlier++) {
        if (slice_is(slice_of(cgroup->folders[earlier]), folder))
            return NULL;
    }
    return folder;
}

static char *parent_of(const char *folder)
{
    return slice_copy((struct slice){folder, (size_t)(strrchr(folder, '/') - folder)});
}

/* Another shim may remove the tree until this cgroup is in it. */
static bool make_folder(const char *folder, struct error *error)
{
    char *tree = parent_of(folder);
    bool ok = false;
    for (int tries = 0; !ok && tries < MAKE_TRIES; tries++) {
        ok = mkdir(folder, 0755) == 0 || errno == EEXIST;
        if (!ok && ((errno != ENOENT && errno != ENODEV) || (mkdir(tree, 0755) && errno != EEXIST)))
            break;
    }
    if (!ok)
        error_system(error, "cannot make %s", folder);
    free(tree);
    return ok;
}

bool cgroup_create(const struct cgroup *cgroup, const struct cgroup_terms *terms,
                   struct error *error)
{
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++) {
        const char *folder = distinct_folder(cgroup, each);
        if (folder && !make_folder(folder, error))
            return false;
    }
    bool ok = true;
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++) {
        if (!ok || !cgroup->folders[each])
            continue;
        char *tree = parent_of(cgroup->folders[each]);
        ok = cgroup_limits_apply(cgroup, each, tree, terms, error);
        free(tree);
    }
    return ok;
}

/* Fails on a kernel before 5.7, and where a container's filter forbids the call. The C library
 * does not know of this child, which is safe only if it has no other thread's locks to mend. */
static pid_t fork_into(const char *folder)
{
    int fd = __libc_single_threaded ? open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd < 0)
        return -1;
    struct clone_args arguments = {
        .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (uint64_t)fd};
    pid_t pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
    close(fd);
    return pid;
}

/* Moving a process takes a lock that waits for an RCU grace period, of some 10 ms. Being born in a
 * cgroup of version 2 does not, and nor does a thread that moves itself in version 1. */
pid_t cgroup_fork(const struct cgroup *cgroup, int *failure)
{
    const char *unified = NULL;
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++)
        unified = cgroup->folders[each] && cgroup->is_v2[each] ? cgroup->folders[each] : unified;
    *failure = 0;
    pid_t pid = unified ? fork_into(unified) : -1;
    if (pid < 0 && (pid = fork()) == 0 && unified && !cgroup_write(unified, "cgroup.procs", "0"))
        *failure = errno;
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++) {
        const char *folder =
            pid == 0 && !cgroup->is_v2[each] ? distinct_folder(cgroup, each) : NULL;
        if (folder && !cgroup_write(folder, "tasks", "0"))
            *failure = errno;
    }
    return pid;
}

/* A member that runs as root may have made cgroups of its own. */
static void empty_out(const char *path)
{
    struct sysfs files = {""};
    if (!cgroup_write(path, "cgroup.kill", "1")) {
        for (struct slice rest = sysfs_text(&files, "%s/cgroup.procs", path); rest.size;) {
            double pid = sysfs_next_number(&rest);
            if (pid > 0)
                kill((pid_t)pid, SIGKILL);
        }
    }
    DIR *folder = opendir(path);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        if (entry->d_type != DT_DIR || !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;
        const char *child = sysfs_path(&files, "%s/%s", path, entry->d_name);
        empty_out(child);
        rmdir(child);
    }
    if (folder)
        closedir(folder);
    sysfs_free(&files);
}

bool cgroup_remove(const struct cgroup *cgroup)
{
    bool is_gone = true;
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++) {
        const char *folder = distinct_folder(cgroup, each);
        if (!folder)
            continue;
        is_gone &= rmdir(folder) == 0 || errno != EBUSY;
        char *tree = parent_of(folder);
        rmdir(tree);
        free(tree);
    }
    return is_gone;
}

void cgroup_destroy(const struct cgroup *cgroup)
{
    int64_t until_ms = clock_steady_ms() + DESTROY_LIMIT_MS;
    while (!cgroup_remove(cgroup) && clock_steady_ms() < until_ms) {
        for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++) {
            const char *folder = distinct_folder(cgroup, each);
            if (folder)
                empty_out(folder);
        }
        poll(NULL, 0, DESTROY_PERIOD_MS);
    }
}

size_t cgroup_count_in_tree(const struct cgroup *cgroup, const char *prefix)
{
    const char *any = NULL;
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++)
        any = cgroup->folders[each] && !any ? cgroup->folders[each] : any;
    char *tree = any ? parent_of(any) : NULL;
    DIR *folder = tree ? opendir(tree) : NULL;
    size_t count = 0;
    for (struct dirent *entry; folder && (entry = readdir(folder));)
        count += slice_starts_with(slice_of(entry->d_name), prefix);
    if (folder)
        closedir(folder);
    free(tree);
    return count;
}
