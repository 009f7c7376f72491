#include "exec/supervisor.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "exec/gpu_slice.h"
#include "exec/shim.h"
#include "exec/shim_files.h"
#include "exec/spawn.h"
#include "exec/supervised.h"
#include "os/boot.h"
#include "os/file.h"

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

static void destroy(struct supervised *member)
{
    watch_destroy(member->exit);
    cgroup_free(&member->cgroup);
    buffer_free(&member->gpus);
    free(member);
}

/* From its launch order or its claim. */
static void hold(struct supervised *member, struct slice record, struct slice cgroups)
{
    member->held = process_mask_decode(msgpack_get(record, "cpus"));
    member->range = process_mask_decode(msgpack_get(record, "roams"));
    member->bound = msgpack_count(msgpack_get(record, "cpus")) > 0;
    member->roams = msgpack_count(msgpack_get(record, "roams")) > 0;
    member->is_guarded = msgpack_get_flag(record, "is_guarded");
    member->has_lease = msgpack_get_int(record, "lease_ms", 0) > 0;
    member->mem_bytes = msgpack_get_int(record, "mem_bytes", 0);
    member->gpus.size = 0;
    buffer_append_slice(&member->gpus, msgpack_get(record, "gpus"));
    char *name = shim_name(member->report.id);
    cgroup_free(&member->cgroup);
    member->cgroup = cgroup_decode_below(cgroups, name);
    free(name);
}

static bool read_file(const struct supervised *member, enum shim_file file, struct buffer *out)
{
    return shim_file_read(member->supervisor->options.state_dir, member->report.id, file, out);
}

static void remove_file(const struct supervised *member, enum shim_file file)
{
    shim_file_remove(member->supervisor->options.state_dir, member->report.id, file);
}

static void on_shim_exit(void *context, int events);

static void watch_shim(struct supervised *member, pid_t pid, int pidfd)
{
    member->shim = pid;
    member->exit = watch_create(member->supervisor->loop, pidfd, on_shim_exit, member);
    watch_set(member->exit, UV_READABLE);
}

static void put_order(const struct supervised *member, struct slice launch, struct buffer *out)
{
    const struct supervisor *supervisor = member->supervisor;
    const struct resctrl *resctrl = &supervisor->resctrl;
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "state_dir"), supervisor->options.state_dir);
    msgpack_put_bool(msgpack_field(map, "is_orphan"), member->is_orphan);
    msgpack_put_int(msgpack_field(map, "contact_ms"), supervisor->contact_ms);
    struct msgpack_open site = msgpack_begin_map(msgpack_field(map, "site"));
    outfit_encode(supervisor->options.outfit, site);
    msgpack_put_int(msgpack_field(site, "max_open_files"), supervisor->options.max_open_files);
    msgpack_put_text(msgpack_field(site, "resctrl"),
                     member->is_guarded ? resctrl->guarded : resctrl->others);
    buffer_append_slice(msgpack_field(map, "launch"), launch);
}

/* Returns 0 or an errno. */
static int start_shim(struct supervised *member, struct slice launch)
{
    struct buffer order = {0};
    put_order(member, launch, &order);
    pid_t pid;
    struct cpu_mask cpus = supervised_cpus(member);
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

/* Has another shim clear up after one that was killed, which may take a while; but only once. */
static bool start_successor(struct supervised *member)
{
    if (member->is_orphan)
        return false;
    member->is_orphan = true;
    struct buffer claim = {0};
    bool ok =
        read_file(member, SHIM_CLAIM, &claim) && start_shim(member, buffer_slice(&claim)) == 0;
    buffer_free(&claim);
    return ok;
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
        cgroup_remove(&member->cgroup);
        remove_file(member, SHIM_HATCH);
        gpu_slice_remove(member->supervisor->options.state_dir, id);
        member->report = member_report_end(id, MEMBER_LOST, 0, "was lost when its host restarted");
    } else if (cause) {
        member->report = member_report_end(id, MEMBER_EXITED, MEMBER_EXIT_OURS,
                                           "could not keep its files in %.200s: %s",
                                           member->supervisor->options.state_dir, strerror(cause));
    } else if (!start_successor(member)) {
        member->report = member_report_end(id, MEMBER_EXITED, MEMBER_EXIT_SIGNAL + SIGKILL,
                                           "was killed, along with its shim");
    }
    buffer_free(&record);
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
    hold(member, claim, msgpack_get(claim, "cgroups"));
    if (pidfd >= 0 && process_find(pid, &found) &&
        found.start_time == msgpack_get_int(claim, "start_time", -1)) {
        watch_shim(member, pid, pidfd);
        member->wanted_turn = member->report.swap_turn =
            shim_read_turn(member->supervisor->options.state_dir, member->report.id);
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
    options->changed(options->context, &member->report);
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
        supervised_share_cpus(member->supervisor);
    if (!member->exit)
        announce(member);
}

static void start(struct supervised *member, struct slice launch)
{
    struct buffer scratch = {0};
    cgroup_encode(&member->supervisor->options.outfit->cgroups.tree, &scratch);
    hold(member, launch, buffer_slice(&scratch));
    if (!read_file(member, SHIM_CLAIM, &scratch)) { /* a deleted store's job may have had this id */
        remove_file(member, SHIM_LOG);
        remove_file(member, SHIM_OLD_LOG);
    }
    buffer_free(&scratch);
    int cause = start_shim(member, launch);
    if (cause)
        member->report = member_report_end(member->report.id, MEMBER_EXITED, MEMBER_EXIT_OURS,
                                           "could not be started: %s", strerror(cause));
    else if (member->bound)
        supervised_share_cpus(member->supervisor);
}

void supervisor_launch(struct supervisor *supervisor, struct slice launch)
{
    struct member_id id = member_id_decode(launch);
    struct supervised *member = find(supervisor, id);
    if (!member)
        start(member = add(supervisor, id), launch);
    if (!member->exit)
        announce(member);
}

static void signal_shim(const struct supervisor *supervisor, struct member_id id, int signal)
{
    const struct supervised *member = find(supervisor, id);
    if (member && member->exit)
        process_signal(watch_fd(member->exit), signal);
}

void supervisor_stop(struct supervisor *supervisor, struct member_id id, enum stop_mode mode)
{
    signal_shim(supervisor, id, shim_signal(mode));
}

void supervisor_halt(struct supervisor *supervisor, struct member_id id, int64_t gpu_bytes)
{
    const struct supervised *member = find(supervisor, id);
    if (member && member->exit)
        process_signal_with(watch_fd(member->exit), SHIM_SIGNAL_HALT, gpu_bytes);
}

void supervisor_knock(const struct supervisor *supervisor, struct member_id id)
{
    signal_shim(supervisor, id, SHIM_SIGNAL_KNOCK);
}

void supervisor_note_contact(struct supervisor *supervisor, int64_t sent_at_ms)
{
    supervisor->contact_ms = sent_at_ms;
    MAP_EACH (entry, &supervisor->members) {
        const struct supervised *member = entry->value;
        if (member->exit && member->has_lease)
            process_signal_with(watch_fd(member->exit), SHIM_SIGNAL_CONTACT, sent_at_ms);
    }
}

void supervisor_forget(struct supervisor *supervisor, struct member_id id)
{
    struct supervised *member = find(supervisor, id);
    if (!member || member->exit)
        return;
    if (member->gpus.size)
        remove_file(member, SHIM_TURN);
    remove_file(member, SHIM_CLAIM);
    remove_file(member, SHIM_END);
    map_remove(&supervisor->members, member_id_key(&id));
    destroy(member);
}

bool supervisor_is_running(const struct supervisor *supervisor, struct member_id id)
{
    struct supervised *member = find(supervisor, id);
    return member && member->exit;
}

bool supervisor_knows(const struct supervisor *supervisor, struct member_id id)
{
    return find(supervisor, id);
}

void supervisor_list(const struct supervisor *supervisor, struct buffer *out)
{
    struct msgpack_open list = msgpack_begin_array(out);
    MAP_EACH (entry, &supervisor->members)
        member_report_encode(&((struct supervised *)entry->value)->report, msgpack_item(list));
}

static bool make_folders(const char *state_dir, struct error *error)
{
    static const char *const names[] = {SHIM_MEMBERS_FOLDER, SHIM_LOGS_FOLDER, SHIM_HATCHES_FOLDER};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(names); i++) {
        char *path = text_format("%s/%s", state_dir, names[i]);
        ok = file_make_folder(path, error) &&
             (chmod(path, 0700) == 0 || error_system(error, "cannot make %s private", path));
        free(path);
    }
    return ok;
}

static bool adopt_all(struct supervisor *supervisor, struct error *error)
{
    char *members = text_format("%s/" SHIM_MEMBERS_FOLDER, supervisor->options.state_dir);
    DIR *folder = opendir(members);
    bool ok = folder || error_system(error, "cannot read %s", members);
    for (struct dirent *entry; ok && (entry = readdir(folder));) {
        struct member_id id;
        struct slice suffix;
        if (shim_file_parse(slice_of(entry->d_name), &id, &suffix) &&
            (!suffix.size || slice_is(suffix, "end")) && !find(supervisor, id))
            ok = adopt(add(supervisor, id), error);
    }
    if (folder)
        closedir(folder);
    free(members);
    return ok;
}

struct supervisor *supervisor_create(uv_loop_t *loop, const struct supervisor_options *options,
                                     struct error *error)
{
    struct supervisor *supervisor = MEMORY_NEW(struct supervisor);
    *supervisor = (struct supervisor){*options, loop, boot_read_id(), .contact_ms = INT64_MIN / 2};
    supervised_open_cpus(supervisor);
    if (!make_folders(options->state_dir, error) || !adopt_all(supervisor, error)) {
        supervisor_destroy(supervisor);
        return NULL;
    }
    supervised_share_cpus(supervisor);
    return supervisor;
}

void supervisor_destroy(struct supervisor *supervisor)
{
    if (!supervisor)
        return;
    bool any_runs = false;
    MAP_EACH (entry, &supervisor->members) {
        any_runs |= ((struct supervised *)entry->value)->exit != NULL;
        destroy(entry->value);
    }
    ticker_destroy(supervisor->swap_poll);
    resctrl_close(&supervisor->resctrl, any_runs);
    map_free(&supervisor->members);
    free(supervisor->boot_id);
    free(supervisor);
}
