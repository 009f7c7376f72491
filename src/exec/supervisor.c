#include "exec/supervisor.h"

#include <dirent.h>
#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/map.h"
#include "base/text.h"
#include "base/units.h"
#include "exec/shim.h"
#include "exec/spawn.h"
#include "net/watch.h"
#include "os/file.h"

enum {
    MAX_RECORD_BYTES = 1 << 20
};

struct supervised {
    struct supervisor *supervisor;
    struct member_report report;
    pid_t shim;
    bool is_child;      /* rather than adopted */
    struct watch *exit; /* on the shim's pidfd; NULL once the member has ended */
    struct cpu_mask held;
    struct cpu_mask range; /* of which it may also use what nobody holds */
    bool bound;
    bool roams;
};

struct supervisor {
    struct supervisor_options options;
    uv_loop_t *loop;
    char *boot_id;
    struct map members;
    struct cpu_mask all_cpus;
    struct cpu_mask free_cpus;   /* those that no running member holds */
    struct cpu_mask shared_cpus; /* the same, as of when there last were any */
};

static struct supervised *find(const struct supervisor *supervisor, struct member_id id)
{
    return map_get(&supervisor->members, member_id_key(&id));
}

static struct supervised *add(struct supervisor *supervisor, struct member_id id)
{
    struct supervised *member = MEMORY_NEW(struct supervised);
    member->supervisor = supervisor;
    member->report.id = id;
    map_put(&supervisor->members, member_id_key(&member->report.id), member);
    return member;
}

/* From its launch order or its claim. */
static void hold(struct supervised *member, struct slice record)
{
    member->held = process_mask_decode(msgpack_get(record, "cpus"));
    member->range = process_mask_decode(msgpack_get(record, "roams"));
    member->bound = msgpack_count(msgpack_get(record, "cpus")) > 0;
    member->roams = msgpack_count(msgpack_get(record, "roams")) > 0;
}

/* Where it may run now. */
static struct cpu_mask cpus_of(const struct supervised *member)
{
    const struct supervisor *supervisor = member->supervisor;
    struct cpu_mask cpus;
    if (!member->bound)
        return supervisor->shared_cpus;
    CPU_AND_S(sizeof(cpus), cpus.sets, member->range.sets, supervisor->free_cpus.sets);
    CPU_OR_S(sizeof(cpus), cpus.sets, cpus.sets, member->held.sets);
    return cpus;
}

/* Keeps every member off the CPUs that others hold. */
static void share_cpus(struct supervisor *supervisor)
{
    struct cpu_mask taken = {0};
    MAP_EACH (entry, &supervisor->members) {
        const struct supervised *member = entry->value;
        if (member->exit && member->bound)
            CPU_OR_S(sizeof(taken), taken.sets, taken.sets, member->held.sets);
    }
    CPU_AND_S(sizeof(taken), taken.sets, taken.sets, supervisor->all_cpus.sets);
    CPU_XOR_S(sizeof(taken), supervisor->free_cpus.sets, supervisor->all_cpus.sets, taken.sets);
    if (CPU_COUNT_S(sizeof(taken), supervisor->free_cpus.sets))
        supervisor->shared_cpus = supervisor->free_cpus;
    ARRAY(struct process_move) moves = {0};
    MAP_EACH (entry, &supervisor->members) {
        const struct supervised *member = entry->value;
        if (member->exit && (!member->bound || member->roams))
            ARRAY_PUSH(&moves, (struct process_move){member->shim, cpus_of(member)});
    }
    process_move_trees(moves.items, moves.count);
    ARRAY_FREE(&moves);
}

static bool read_file(const struct supervised *member, enum shim_file file, struct buffer *out)
{
    struct error ignored;
    char *path = shim_path(member->supervisor->options.state_dir, member->report.id, file);
    bool ok = file_read(path, MAX_RECORD_BYTES, out, &ignored);
    free(path);
    return ok;
}

static void remove_file(const struct supervised *member, enum shim_file file)
{
    char *path = shim_path(member->supervisor->options.state_dir, member->report.id, file);
    unlink(path);
    free(path);
}

/* For a member whose shim has gone. `cause` is the errno that the shim exited with, or 0. */
static void conclude(struct supervised *member, bool same_boot, int cause)
{
    struct member_id id = member->report.id;
    struct buffer record = {0};
    struct member_report written;
    /* What was terminated in an earlier boot went down with the host, in an orderly shutdown. */
    if (read_file(member, SHIM_END, &record) &&
        member_report_decode(&written, buffer_slice(&record)) &&
        (same_boot || written.fate != MEMBER_TERMINATED)) {
        written.id = id;
        member->report = written;
    } else if (!same_boot) {
        member->report = member_report_end(id, MEMBER_LOST, 0, "was lost when its host restarted");
    } else if (cause) {
        member->report = member_report_end(id, MEMBER_EXITED, MEMBER_EXIT_OURS,
                                           "could not keep its files in %.200s: %s",
                                           member->supervisor->options.state_dir, strerror(cause));
    } else {
        char *claim_path = shim_path(member->supervisor->options.state_dir, id, SHIM_CLAIM);
        spawn_kill_strays(claim_path);
        free(claim_path);
        member->report = member_report_end(id, MEMBER_EXITED, MEMBER_EXIT_SIGNAL + SIGKILL,
                                           "was killed, along with its shim");
    }
    buffer_free(&record);
}

static void on_shim_exit(void *context, int events);

static void watch_shim(struct supervised *member, pid_t pid, int pidfd)
{
    member->shim = pid;
    member->exit = watch_create(member->supervisor->loop, pidfd, on_shim_exit, member);
    watch_set(member->exit, UV_READABLE);
}

/* Finds the shim that made the member's claim, or else how the member ended. It fails only if it
 * cannot tell which. The pid is checked after it has been opened, so it cannot change in between.
 */
static bool adopt(struct supervised *member, struct error *error)
{
    struct buffer record = {0};
    read_file(member, SHIM_CLAIM, &record);
    struct slice claim = buffer_slice(&record);
    bool same_boot = slice_is(msgpack_get_bytes(claim, "boot_id"), member->supervisor->boot_id);
    pid_t pid = (pid_t)msgpack_get_int(claim, "pid", 0);
    int pidfd = same_boot ? process_open(pid) : -1;
    bool ok = pidfd >= 0 || !same_boot || errno == ESRCH || errno == EINVAL || errno == ENOENT ||
              error_system(error, "cannot watch process %d", pid);
    struct process found;
    if (pidfd >= 0 && process_find(pid, &found) &&
        found.start_time == msgpack_get_int(claim, "start_time", -1)) {
        hold(member, claim);
        watch_shim(member, pid, pidfd);
    } else if (ok) {
        if (pidfd >= 0)
            close(pidfd);
        conclude(member, same_boot, 0);
    }
    buffer_free(&record);
    return ok;
}

static void announce(struct supervised *member)
{
    const struct supervisor_options *options = &member->supervisor->options;
    options->ended(options->context, &member->report);
}

static void on_shim_exit(void *context, int events)
{
    (void)events;
    struct supervised *member = context;
    siginfo_t info = {0};
    if (member->is_child)
        waitid(P_PID, (id_t)member->shim, &info, WEXITED);
    member->is_child = false;
    watch_destroy(member->exit);
    member->exit = NULL;
    int cause = info.si_code == CLD_EXITED ? info.si_status : 0;
    /* A shim that the last agent started as it died may have made the claim first. */
    struct error ignored;
    if (cause != EEXIST || !adopt(member, &ignored))
        conclude(member, true, cause);
    if (member->bound)
        share_cpus(member->supervisor);
    if (!member->exit)
        announce(member);
}

static int start_shim(struct supervised *member, struct slice launch)
{
    struct supervisor *supervisor = member->supervisor;
    struct buffer order = {0};
    if (!read_file(member, SHIM_CLAIM, &order))
        remove_file(member, SHIM_LOG); /* a deleted store's job may have had this number */
    order.size = 0;
    struct msgpack_open map = msgpack_begin_map(&order);
    msgpack_put_text(msgpack_field(map, "state_dir"), supervisor->options.state_dir);
    msgpack_put_int(msgpack_field(map, "max_open_files"), supervisor->options.max_open_files);
    buffer_append_slice(msgpack_field(map, "launch"), launch);
    pid_t pid;
    struct cpu_mask cpus = cpus_of(member);
    int cause = spawn_shim(buffer_slice(&order), &cpus, &pid);
    buffer_free(&order);
    if (cause)
        return cause;
    int pidfd = process_open(pid);
    if (pidfd < 0) {
        cause = errno;
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
        return cause;
    }
    member->is_child = true;
    watch_shim(member, pid, pidfd);
    return 0;
}

void supervisor_launch(struct supervisor *supervisor, struct slice launch)
{
    struct member_id id = member_id_decode(launch);
    struct supervised *member = find(supervisor, id);
    if (!member) {
        member = add(supervisor, id);
        hold(member, launch);
        int cause = start_shim(member, launch);
        if (cause)
            member->report = member_report_end(id, MEMBER_EXITED, MEMBER_EXIT_OURS,
                                               "could not be started: %s", strerror(cause));
        else if (member->bound)
            share_cpus(supervisor);
    }
    if (!member->exit)
        announce(member);
}

void supervisor_stop(struct supervisor *supervisor, struct member_id id, enum stop_mode mode)
{
    struct supervised *member = find(supervisor, id);
    if (member && member->exit)
        process_signal(watch_fd(member->exit), shim_signal(mode));
}

void supervisor_forget(struct supervisor *supervisor, struct member_id id)
{
    struct supervised *member = find(supervisor, id);
    if (!member || member->exit)
        return;
    remove_file(member, SHIM_CLAIM);
    remove_file(member, SHIM_END);
    map_remove(&supervisor->members, member_id_key(&id));
    free(member);
}

bool supervisor_is_running(const struct supervisor *supervisor, struct member_id id)
{
    struct supervised *member = find(supervisor, id);
    return member && member->exit;
}

void supervisor_list(const struct supervisor *supervisor, struct buffer *out)
{
    struct msgpack_open list = msgpack_begin_array(out);
    MAP_EACH (entry, &supervisor->members)
        member_report_encode(&((struct supervised *)entry->value)->report, msgpack_item(list));
}

/* Accepts the names of claims and of reports. */
static bool parse_name(struct slice name, struct member_id *id)
{
    struct error ignored;
    return units_parse_integer(slice_cut(&name, '.'), 1, INT64_MAX, &id->job, &ignored) &&
           units_parse_integer(slice_cut(&name, '.'), 1, INT64_MAX, &id->attempt, &ignored) &&
           units_parse_integer(slice_cut(&name, '.'), 0, INT64_MAX, &id->rank, &ignored) &&
           (name.size == 0 || slice_is(name, "end"));
}

static bool adopt_all(struct supervisor *supervisor, struct error *error)
{
    char *logs = text_format("%s/logs", supervisor->options.state_dir);
    char *members = text_format("%s/members", supervisor->options.state_dir);
    DIR *folder = NULL;
    bool ok = file_make_folder(logs, error) && file_make_folder(members, error) &&
              ((folder = opendir(members)) || error_system(error, "cannot read %s", members));
    for (struct dirent *entry; ok && (entry = readdir(folder));) {
        struct member_id id;
        if (parse_name(slice_of(entry->d_name), &id) && !find(supervisor, id))
            ok = adopt(add(supervisor, id), error);
    }
    if (folder)
        closedir(folder);
    free(members);
    free(logs);
    return ok;
}

struct supervisor *supervisor_create(uv_loop_t *loop, const struct supervisor_options *options,
                                     struct error *error)
{
    struct supervisor *supervisor = MEMORY_NEW(struct supervisor);
    *supervisor = (struct supervisor){*options, loop, process_boot_id()};
    sched_getaffinity(0, sizeof(supervisor->all_cpus), supervisor->all_cpus.sets);
    supervisor->shared_cpus = supervisor->all_cpus;
    if (!adopt_all(supervisor, error)) {
        supervisor_destroy(supervisor);
        return NULL;
    }
    share_cpus(supervisor);
    return supervisor;
}

void supervisor_destroy(struct supervisor *supervisor)
{
    if (!supervisor)
        return;
    MAP_EACH (entry, &supervisor->members) {
        struct supervised *member = entry->value;
        watch_destroy(member->exit);
        free(member);
    }
    map_free(&supervisor->members);
    free(supervisor->boot_id);
    free(supervisor);
}
