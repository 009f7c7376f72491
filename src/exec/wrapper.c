#include "exec/wrapper.h"

#include <math.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "exec/gpu_slice.h"
#include "request/environment.h"
#include "sense/sysfs.h"
#include "wire/slice_account.h"

#define VISIT_MARK "TUTTI_VISIT" /* its value is the pid of the `podman exec` */

/* Activation scripts are written for a shell. `conda run` would leave one between the shim and the
 * command, to die of the signals that are meant for the command. $1 is the program and $2 the
 * environment; mamba has had micromamba's spelling since version 2. $3 is where the volume would
 * have one of that name. The user's own comes first, so that nobody can put another in its place,
 * and so that it works while the volume hangs. */
#define ACTIVATE(how)                                                                              \
    "script=$(\"$1\" " how " \"$2\" 2>/dev/null) || { "                                            \
    "if [ -n \"$3\" ] && [ -d \"$3/conda-meta\" ]; then script=$(\"$1\" " how " \"$3\"); "         \
    "else script=$(\"$1\" " how " \"$2\") || "                                                     \
    "{ [ -z \"$3\" ] || printf 'tutti: nor is %s an environment\\n' \"$3\" >&2; false; }; fi; "    \
    "} || exit 125; shift 3; eval \"$script\"; unset script; exec \"$@\""

static struct slice container_field(const struct cell *cell, const char *key)
{
    return msgpack_get_bytes(msgpack_get(cell->site, "container"), key);
}

bool wrapper_is_podman(const struct cell *cell)
{
    return msgpack_get_bytes(cell->launch, "image").size &&
           slice_is(container_field(cell, "runtime"), "podman");
}

static void add_slice(struct words *words, struct slice word)
{
    words_add(words, "%.*s", SLICE_ARGS(word));
}

static void add_each(struct words *words, const char *text)
{
    for (struct slice rest = slice_of(text); rest.size;)
        add_slice(words, slice_cut(&rest, ' '));
}

static void add_site_arguments(const struct cell *cell, struct words *words)
{
    words_add_array(words, msgpack_get(msgpack_get(cell->site, "container"), "arguments"));
}

static bool has_granted(const struct cell *cell, enum gpu_node_kind kind)
{
    ARRAY_EACH (node, &cell->gpus.all) {
        if (node->is_granted && node->kind == kind)
            return true;
    }
    return false;
}

/* Under systemd's manager, Podman would ask to be moved out of the member's cgroup. */
static void begin_podman(const struct cell *cell, const char *command, struct words *words)
{
    add_slice(words, container_field(cell, "program"));
    add_each(words, "--cgroup-manager=cgroupfs");
    add_each(words, command);
}

static void add_container_name(const struct cell *cell, const char *flag, struct words *words)
{
    struct slice agent = msgpack_get_bytes(cell->site, "name");
    words_add(words, "%s%.*s-%s", flag, SLICE_ARGS(agent), cell->name);
}

struct words wrapper_removal(const struct cell *cell)
{
    struct words words = {0};
    begin_podman(cell, "rm --force --ignore --time=0", &words);
    add_container_name(cell, "", &words);
    return words;
}

/* The command has a group of its own, and is the one bearer of the mark with a parent outside. */
void wrapper_hang_up(const struct cell *cell, pid_t visitor)
{
    if (!wrapper_is_podman(cell))
        return;
    char *mark = text_format(VISIT_MARK "=%d", visitor);
    struct process_list everyone = process_list_read();
    struct process_list ours = process_descendants(&everyone, getpid());
    ARRAY_EACH (process, &ours.all) {
        if (process_has_variable(process->pid, mark) && !process_inner_pid(process->parent))
            kill(-process->group, SIGHUP);
    }
    ARRAY_FREE(&ours.all);
    ARRAY_FREE(&everyone.all);
    free(mark);
}

/* By name alone, since anyone may read a process's arguments. A last '*' would be a pattern. */
static void add_podman_variables(const struct words *environment, struct words *words)
{
    ARRAY_EACH (variable, &environment->all) {
        struct slice name = {*variable, strcspn(*variable, "=")};
        if (!environment_names_host_files(name) && !slice_ends_with(name, "*"))
            words_add(words, "--env=%.*s", SLICE_ARGS(name));
    }
}

static void add_podman_gpus(const struct cell *cell, struct words *words)
{
    struct slice rest = msgpack_items(msgpack_get(cell->launch, "gpus"));
    for (struct slice gpu; msgpack_take(&rest, &gpu);) {
        struct slice uuid = msgpack_get_bytes(gpu, "uuid");
        struct slice name = msgpack_get(gpu, "mig").size ? msgpack_get_bytes(gpu, "mig") : uuid;
        /* ROCr's identifiers have that form too. */
        if (slice_starts_with(uuid, "GPU-") && !has_granted(cell, GPU_NODE_AMD))
            words_add(words, "--device=nvidia.com/gpu=%.*s", SLICE_ARGS(name));
    }
    if (has_granted(cell, GPU_NODE_AMD))
        words_add(words, "--device=/dev/kfd");
    ARRAY_EACH (node, &cell->gpus.all) {
        if (node->is_granted && (node->kind == GPU_NODE_AMD || node->kind == GPU_NODE_INTEL))
            words_add(words, "--device=/dev/%s", node->name);
    }
}

/* As root, Podman would raise these above the member's own. It lowers its own limit on processes to
 * the number that the host can have. */
static void add_podman_limits(struct words *words)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        words_add(words, "--ulimit=nofile=%.0f:%.0f", (double)limit.rlim_cur,
                  (double)limit.rlim_max);
    struct sysfs files = {""};
    double most = sysfs_number(&files, "/proc/sys/kernel/pid_max");
    sysfs_free(&files);
    if (most > 0 && getrlimit(RLIMIT_NPROC, &limit) == 0)
        words_add(words, "--ulimit=nproc=%.0f:%.0f", fmin(most, (double)limit.rlim_cur),
                  fmin(most, (double)limit.rlim_max));
}

static bool is_own_folder(const char *path)
{
    struct stat status;
    return strcmp(path, "/") != 0 && !strchr(path, ':') && stat(path, &status) == 0 &&
           S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

static void add_server_paths(const struct cell *cell, const char *flag, struct words *words)
{
    for (const char *const *key = (const char *[]){"model", "cache", NULL}; *key; key++) {
        struct slice path = msgpack_get_bytes(msgpack_get(cell->launch, "server"), *key);
        if (path.size)
            words_add(words, "%s=%.*s:%.*s", flag, SLICE_ARGS(path), SLICE_ARGS(path));
    }
}

static void add_slice_of_gpu(const struct cell *cell, const char *flag, struct words *words)
{
    struct slice mps = msgpack_get_bytes(cell->site, "mps");
    if (gpu_slice_uses_mps(cell))
        words_add(words, "%s=%.*s:%.*s", flag, SLICE_ARGS(mps), SLICE_ARGS(mps));
    if (!cell->slice_folder)
        return;
    words_add(words, "%s=%s:%s", flag, cell->slice_folder, cell->slice_folder);
    words_add(words, "--env=LD_PRELOAD=%s/" SLICE_LIBRARY_NAME, cell->slice_folder);
}

static bool add_podman_folders(const struct cell *cell, struct words *words, struct error *error)
{
    struct slice workdir = msgpack_get_bytes(cell->launch, "workdir");
    const char *home = cell->account.home;
    if (slice_holds(workdir, ':'))
        return error_set(error, ERROR_FAILED,
                         "could not be started: Podman cannot mount a folder with ':' in its name");
    if (workdir.size > 1)
        words_add(words, "--volume=%.*s:%.*s", SLICE_ARGS(workdir), SLICE_ARGS(workdir));
    if (workdir.size)
        words_add(words, "--workdir=%.*s", SLICE_ARGS(workdir));
    if (!slice_is(workdir, home) && is_own_folder(home))
        words_add(words, "--volume=%s:%s", home, home);
    add_server_paths(cell, "--volume", words);
    add_slice_of_gpu(cell, "--volume", words);
    return true;
}

/* A gang needs the host's network and shared memory. Without an init, the command would be process
 * 1, which signals do not stop. The image's entry point is skipped, as Apptainer's exec does. */
static bool add_podman(const struct cell *cell, const struct wrapping *wrapping,
                       struct words *words, struct error *error)
{
    begin_podman(cell, wrapping->is_visitor ? "exec" : "run", words);
    if (wrapping->has_input)
        add_each(words, wrapping->has_terminal ? "--interactive --tty --detach-keys= --env=TERM"
                                               : "--interactive");
    if (wrapping->is_visitor) {
        words_add(words, "--env=" VISIT_MARK "=%d", getpid());
        add_container_name(cell, "", words);
        return true;
    }
    add_each(words, "--rm --replace --init --cgroups=disabled --log-driver=none --network=host "
                    "--ipc=host --uts=host --entrypoint= --security-opt=label=disable");
    add_each(words, geteuid() ? "--userns=keep-id --group-add=keep-groups" : "--user=0");
    add_container_name(cell, "--name=", words);
    mode_t mask = umask(0);
    umask(mask);
    words_add(words, "--umask=%04o", mask);
    if (wrapping->last_fd > STDERR_FILENO)
        words_add(words, "--preserve-fds=%d", wrapping->last_fd - STDERR_FILENO);
    add_podman_variables(wrapping->environment, words);
    add_podman_limits(words);
    add_podman_gpus(cell, words);
    if (!add_podman_folders(cell, words, error))
        return false;
    add_site_arguments(cell, words);
    add_slice(words, msgpack_get_bytes(cell->launch, "image"));
    return true;
}

/* Apptainer binds /dev, the current folder and the home, and passes on the environment. */
static void add_apptainer(const struct cell *cell, struct words *words)
{
    add_slice(words, container_field(cell, "program"));
    add_each(words, "--quiet exec --no-eval");
    if (has_granted(cell, GPU_NODE_AMD))
        words_add(words, "--rocm");
    else if (msgpack_count(msgpack_get(cell->launch, "gpus")) && !has_granted(cell, GPU_NODE_INTEL))
        words_add(words, "--nv");
    add_server_paths(cell, "--bind", words);
    add_slice_of_gpu(cell, "--bind", words);
    add_site_arguments(cell, words);
    char *image = msgpack_copy_text(msgpack_get(cell->launch, "image"));
    bool is_whole = image[0] == '/' || image[0] == '.' || strstr(image, "://") ||
                    strstr(image, "-archive:") || slice_ends_with(slice_of(image), ".sif") ||
                    access(image, F_OK) == 0;
    words_add(words, "%s%s", is_whole ? "" : "docker://", image);
    free(image);
}

static bool add_conda(const struct cell *cell, struct words *words, struct error *error)
{
    struct slice program = msgpack_get_bytes(cell->site, "conda");
    if (!program.size)
        return error_set(error, ERROR_FAILED, "could not be started: its host has no conda");
    add_each(words, access("/bin/bash", X_OK) == 0 ? "/bin/bash --norc -c" : "/bin/sh -c");
    add_slice(words, slice_ends_with(program, "mamba")
                         ? SLICE(ACTIVATE("shell activate --shell posix"))
                         : SLICE(ACTIVATE("shell.posix activate")));
    words_add(words, "tutti");
    add_slice(words, program);
    struct slice name = msgpack_get_bytes(cell->launch, "conda");
    struct slice volume = msgpack_get_bytes(msgpack_get(cell->launch, "variables"), "TUTTI_VOLUME");
    add_slice(words, name);
    if (volume.size && !slice_holds(name, '/'))
        words_add(words, "%.*s/envs/%.*s", SLICE_ARGS(volume), SLICE_ARGS(name));
    else
        add_slice(words, SLICE(""));
    return true;
}

bool wrapper_add_words(const struct cell *cell, const struct wrapping *wrapping,
                       struct words *words, struct error *error)
{
    if (msgpack_get_bytes(cell->launch, "conda").size)
        return add_conda(cell, words, error);
    if (!msgpack_get_bytes(cell->launch, "image").size)
        return true;
    if (wrapper_is_podman(cell))
        return add_podman(cell, wrapping, words, error);
    if (!container_field(cell, "program").size)
        return error_set(error, ERROR_FAILED,
                         "could not be started: its host has neither Podman nor Apptainer");
    add_apptainer(cell, words);
    return true;
}
