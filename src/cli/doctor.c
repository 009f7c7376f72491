/* doctor. It judges this host as an agent would that was started as the doctor is. */
#include <errno.h>
#include <inttypes.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/members.h"
#include "cli/print.h"
#include "cli/session.h"
#include "cli/site.h"
#include "config/bundle.h"
#include "exec/gpu_slice.h"
#include "exec/outfit.h"
#include "exec/resctrl.h"
#include "exec/shim_files.h"
#include "os/file.h"
#include "sense/nvml.h"
#include "sense/sysfs.h"

enum {
    LEAST_OPEN_FILES = 4096,
    LEAST_FREE_BYTES = 256 << 20,
    MAX_BUNDLE_BYTES = 64 << 20,
};

enum finding {
    FINDING_OK,
    FINDING_MISSING, /* tutti does without */
    FINDING_BROKEN,
};

struct exam {
    struct buffer findings; /* a map for each */
    bool any_is_broken;
};

/* The text is what was found, and then after "; " any fix. */
__attribute__((format(printf, 4, 5))) static void
note(struct exam *exam, const char *check, enum finding finding, const char *format, ...)
{
    static const char *const names[] = {"ok", "missing", "broken"};
    struct buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    const char *all = buffer_text(&text);
    const char *fix = strstr(all, "; ");
    struct msgpack_open map = msgpack_begin_map(&exam->findings);
    msgpack_put_text(msgpack_field(map, "check"), check);
    msgpack_put_text(msgpack_field(map, "state"), names[finding]);
    msgpack_put_string(msgpack_field(map, "detail"),
                       (struct slice){all, fix ? (size_t)(fix - all) : text.size});
    msgpack_put_text(msgpack_field(map, "fix"), fix ? fix + 2 : NULL);
    exam->any_is_broken |= finding == FINDING_BROKEN;
    buffer_free(&text);
}

static void check_privileges(struct exam *exam)
{
    if (geteuid() == 0)
        note(exam, "privileges", FINDING_OK, "root, so each job runs as its own user");
    else
        note(exam, "privileges", FINDING_MISSING,
             "only the jobs of user %u can run here; run the agent as root to serve others",
             geteuid());
}

static void check_cgroups(struct exam *exam, const struct cgroup_survey *survey)
{
    static const char *const effects[][2] = {
        [CGROUP_MEMORY] = {"--mem is a limit", "--mem is only a reservation"},
        [CGROUP_CPU] = {"CPU time goes by --cpus", "CPU time is not shared by --cpus"},
        [CGROUP_CPUSET] = {"jobs are held to their CPUs", "a job can rebind itself"},
        [CGROUP_DEVICES] = {"only granted GPUs can be opened", "a job can open any GPU"},
    };
    for (enum cgroup_controller each = 0; each < CGROUP_CONTROLLERS; each++) {
        char *check = text_format("cgroup_%s", cgroup_controller_name(each));
        if (survey->faults[each])
            note(exam, check, FINDING_MISSING, "%s: %s", effects[each][1], survey->faults[each]);
        else
            note(exam, check, FINDING_OK, "%s: version %d, in %s", effects[each][0],
                 1 + survey->tree.is_v2[each], survey->tree.folders[each]);
        free(check);
    }
}

static void check_resctrl(struct exam *exam, const char *root)
{
    struct error error;
    if (resctrl_check(root, &error))
        note(exam, "resctrl", FINDING_OK, "caches and memory bandwidth are divided, in %s", root);
    else
        note(exam, "resctrl", FINDING_MISSING, "caches and memory bandwidth are not divided: %s",
             error.message);
}

static void check_mig(struct exam *exam, const struct nvml *nvml, unsigned count)
{
    unsigned partitioned = 0;
    for (unsigned index = 0; index < count; index++) {
        struct nvml_device *gpu = NULL;
        unsigned mode = 0, pending;
        partitioned += NVML_CALL(nvml, handle, index, &gpu) == NVML_OK &&
                       NVML_CALL(nvml, mig_mode, gpu, &mode, &pending) == NVML_OK && mode;
    }
    if (partitioned && nvml->mig_handle)
        note(exam, "gpu_mig", FINDING_OK, "%u of %u GPUs are in MIG mode%s", partitioned, count,
             geteuid() ? ", but only root could repartition them" : "");
    else
        note(exam, "gpu_mig", FINDING_MISSING,
             "no job with accelerator.mig is placed here; put a GPU that has MIG into that mode, "
             "with nvidia-smi -mig 1");
}

static void check_nvml(struct exam *exam)
{
    struct nvml nvml;
    if (!nvml_load(&nvml)) {
        note(exam, "nvml", FINDING_MISSING,
             "no NVIDIA GPU can be seen; if there is one, install its driver, with "
             "libnvidia-ml.so.1");
        check_mig(exam, &nvml, 0);
        return;
    }
    unsigned count = 0;
    enum nvml_status status = nvml.init();
    bool is_started = status == NVML_OK;
    if (is_started)
        status = NVML_CALL(&nvml, count, &count);
    if (status == NVML_OK)
        note(exam, "nvml", FINDING_OK, "it lists %u GPU%s", count, count == 1 ? "" : "s");
    else
        note(exam, "nvml", FINDING_BROKEN,
             "NVML says \"%s\"; load the driver's module, and see that nvidia-smi works",
             nvml.error_string(status));
    check_mig(exam, &nvml, count);
    if (is_started)
        nvml.shutdown();
}

static void check_gpu_sharing(struct exam *exam, const struct outfit *outfit)
{
    if (outfit->slices_folder)
        note(exam, "gpu_limits", FINDING_OK, "a slice of a GPU is a limit, with a library in %s",
             outfit->slices_folder);
    else
        note(exam, "gpu_limits", FINDING_MISSING,
             "a slice of a GPU is only a reservation, and no job with a burst is placed here: %s",
             outfit->slices_fault.message);
    if (outfit->cuda == CUDA_DRIVER_WHOLE)
        note(exam, "gpu_swap", FINDING_OK, "the driver has the calls to checkpoint a process");
    else
        note(exam, "gpu_swap", FINDING_MISSING,
             "no job with accelerator.swap is placed here; that needs NVIDIA's driver, version 570 "
             "or later");
    if (gpu_slice_finds_mps(slice_of(outfit->mps_folder)))
        note(exam, "gpu_mps", FINDING_OK, "slices share compute through MPS, in %s",
             outfit->mps_folder);
    else
        note(exam, "gpu_mps", FINDING_MISSING,
             "slices take turns on a GPU, with no limit on compute; run nvidia-cuda-mps-control -d "
             "with its pipes in %s",
             outfit->mps_folder);
}

static void check_program(struct exam *exam, const char *check, const char *flag, const char *path,
                          const struct error *fault)
{
    if (path)
        note(exam, check, FINDING_OK, "%s uses %s", flag, path);
    else
        note(exam, check, fault->code == ERROR_INVALID ? FINDING_BROKEN : FINDING_MISSING,
             "no job with %s is placed here: %s", flag, fault->message);
}

/* Only with crun can Podman leave a container in the member's cgroup. */
static void check_podman(struct exam *exam)
{
    struct sysfs files = {""};
    char *crun = outfit_find_program("crun");
    if (!crun)
        note(exam, "podman", FINDING_MISSING, "it cannot start jobs without crun; install that");
    else if (sysfs_text(&files, "/sys/fs/cgroup/unified/cgroup.controllers").size)
        note(exam, "podman", FINDING_MISSING,
             "crun does not run where both versions of cgroups have controllers; boot with "
             "systemd.unified_cgroup_hierarchy=1, or choose Apptainer or none in "
             "execution.containers.program");
    free(crun);
    sysfs_free(&files);
}

static void check_hook(struct exam *exam, const char *check, const char *path)
{
    struct stat status;
    if (!path)
        return;
    if (stat(path, &status) != 0 || access(path, X_OK) != 0)
        note(exam, check, FINDING_BROKEN,
             "%s cannot be run (%s), so the first job would drain this host; correct it", path,
             strerror(errno));
    else if (!S_ISREG(status.st_mode))
        note(exam, check, FINDING_BROKEN,
             "%s is not a file, so the first job would drain this host; correct it", path);
    else if (status.st_mode & S_IWOTH || (status.st_uid != 0 && status.st_uid != geteuid()))
        note(exam, check, FINDING_BROKEN,
             "another user may change %s, which runs as the agent; chown and chmod it", path);
    else
        note(exam, check, FINDING_OK, "%s", path);
}

static void check_modes(struct exam *exam, const char *state_dir)
{
    static const char *const secrets[] = {SHIM_MEMBERS_FOLDER, SHIM_LOGS_FOLDER,
                                          SHIM_HATCHES_FOLDER, "token"};
    struct stat status;
    if (stat(state_dir, &status) != 0) {
        note(exam, "state_folder", errno == ENOENT ? FINDING_OK : FINDING_BROKEN, "%s: %s",
             state_dir, errno == ENOENT ? "it will be made" : strerror(errno));
        return;
    }
    if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH)) {
        note(exam, "state_folder", FINDING_BROKEN,
             "%s has owner %u and mode %o; run as its owner, and let nobody else write to it",
             state_dir, status.st_uid, status.st_mode & 0777);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(secrets); i++) {
        char *path = text_format("%s/%s", state_dir, secrets[i]);
        bool is_open = stat(path, &status) == 0 && status.st_mode & 077;
        free(path);
        if (is_open) {
            note(exam, "state_folder", FINDING_BROKEN,
                 "others may read %s/%s; run `chmod go=` on it", state_dir, secrets[i]);
            return;
        }
    }
    note(exam, "state_folder", FINDING_OK, "%s is private", state_dir);
}

/* Of the nearest folder that exists. */
static void check_disk(struct exam *exam, const char *state_dir)
{
    char *path = text_format("%s%s/", state_dir[0] == '/' ? "" : "./", state_dir);
    struct statvfs disk = {0};
    while (statvfs(path, &disk) != 0 && strlen(path) > 1) {
        path[strlen(path) - 1] = '\0';
        *(strrchr(path, '/') ? strrchr(path, '/') + 1 : path) = '\0';
    }
    int64_t free_bytes = (int64_t)(disk.f_bavail * disk.f_frsize);
    struct buffer size = {0};
    units_format_size(&size, free_bytes);
    if (access(path, W_OK) != 0)
        note(exam, "disk", FINDING_BROKEN, "%s cannot be written (%s); choose another with --state",
             path, strerror(errno));
    else if (free_bytes < LEAST_FREE_BYTES || (disk.f_files && !disk.f_favail))
        note(exam, "disk", FINDING_BROKEN,
             "only %s and %" PRIu64 " inodes are free for the state folder; make room, or lower "
             "execution.logs.total_limit",
             buffer_text(&size), (uint64_t)disk.f_favail);
    else
        note(exam, "disk", FINDING_OK, "%s is free for the state folder", buffer_text(&size));
    buffer_free(&size);
    free(path);
}

static void check_open_files(struct exam *exam)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    bool is_enough = files.rlim_max >= LEAST_OPEN_FILES;
    note(exam, "open_files", is_enough ? FINDING_OK : FINDING_MISSING,
         "tutti may open %" PRIu64 ", and a job starts with %" PRIu64 "%s",
         (uint64_t)files.rlim_max, (uint64_t)files.rlim_cur,
         is_enough ? ""
                   : "; each job and connection takes one, so raise LimitNOFILE or ulimit -Hn");
}

static void check_broker(struct exam *exam, const struct invocation *invocation)
{
    struct error error;
    if (session_call_once(invocation, "ping", (struct slice){0}, NULL, NULL, &error))
        note(exam, "broker", FINDING_OK, "it answers");
    else
        note(exam, "broker", FINDING_MISSING, "%s", error.message);
}

static void examine(struct exam *exam, const struct execution *execution, const char *state_dir)
{
    struct outfit outfit = outfit_survey(execution, state_dir);
    check_privileges(exam);
    check_cgroups(exam, &outfit.cgroups);
    check_resctrl(exam, execution->resctrl);
    check_nvml(exam);
    check_gpu_sharing(exam, &outfit);
    check_program(exam, "containers", "--image", outfit.container_program, &outfit.container_fault);
    if (slice_is(slice_of(outfit.container_runtime), "podman"))
        check_podman(exam);
    check_program(exam, "conda", "--conda", outfit.conda_program, &outfit.conda_fault);
    check_hook(exam, "prolog", outfit.prolog);
    check_hook(exam, "epilog", outfit.epilog);
    check_modes(exam, state_dir);
    check_disk(exam, state_dir);
    check_open_files(exam);
    outfit_free(&outfit);
}

static void print_findings(struct slice findings)
{
    struct table table = {3};
    for (struct slice finding; msgpack_take(&findings, &finding);) {
        struct slice fix = msgpack_get_bytes(finding, "fix");
        table_add(&table, msgpack_get_bytes(finding, "check"));
        table_add(&table, msgpack_get_bytes(finding, "state"));
        table_add(&table, msgpack_get_bytes(finding, "detail"));
        if (fix.size) {
            table_add(&table, SLICE(""));
            table_add(&table, SLICE(""));
            table_addf(&table, "fix: %.*s", SLICE_ARGS(fix));
        }
    }
    table_print(&table);
}

/* The copy that an agent keeps once it has joined (cli/enrol.h). NULL if there is none to read. */
static struct config *read_joined(struct exam *exam, const char *state_dir)
{
    char *path = text_format("%s/agent.config", state_dir);
    struct buffer bundle = {0};
    struct error error;
    struct config *config = file_read(path, MAX_BUNDLE_BYTES, &bundle, &error)
                                ? bundle_read(buffer_slice(&bundle), CONFIG_AGENT, &error)
                                : NULL;
    if (config)
        note(exam, "cluster", FINDING_OK, "this host has joined one, and has its settings in %s",
             path);
    else if (error.code != ERROR_NOT_FOUND)
        note(exam, "cluster", FINDING_BROKEN, "its settings cannot be read: %s", error.message);
    buffer_free(&bundle);
    free(path);
    return config;
}

int command_doctor(struct invocation *invocation, struct error *error)
{
    const char *path = invocation_value(invocation, "config");
    struct config *config = path ? site_read(path, CONFIG_LIVE, error) : NULL;
    char *state_dir = config || !path ? client_state_dir(invocation->state, error) : NULL;
    int status = COMMAND_FAILED;
    if (state_dir) {
        struct execution usual = execution_default();
        struct exam exam = {0};
        struct config *joined = read_joined(&exam, state_dir);
        const struct config *judged = config ? config : joined;
        examine(&exam, judged ? &judged->execution : &usual, state_dir);
        if (!joined) /* or else its brokers are on other hosts */
            check_broker(&exam, invocation);
        config_destroy(joined);
        (invocation->json ? print_json_list : print_findings)(buffer_slice(&exam.findings));
        buffer_free(&exam.findings);
        status = exam.any_is_broken ? EXIT_FAILURE : EXIT_SUCCESS;
    }
    free(state_dir);
    if (config)
        config_destroy(config);
    return status;
}
