#include "exec/command.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/map.h"
#include "base/text.h"
#include "exec/bind.h"
#include "exec/shim.h"
#include "os/file.h"

struct words {
    ARRAY(char *) all;
};

/* The first of each name wins. */
static void add_variables(struct words *words, struct map *seen, struct slice map)
{
    struct slice rest = msgpack_items(map);
    for (struct slice key, value; msgpack_take(&rest, &key) && msgpack_take(&rest, &value);) {
        struct slice name = msgpack_bytes(key);
        struct slice text = msgpack_bytes(value);
        if (!map_put(seen, name, words))
            ARRAY_PUSH(&words->all, text_format("%.*s=%.*s", SLICE_ARGS(name), SLICE_ARGS(text)));
    }
}

static char **environment_of(struct slice launch, const char *claim_path, const struct pmi *pmi)
{
    struct buffer for_mpi = {0};
    pmi_bequeath(pmi, &for_mpi);
    struct words words = {0};
    struct map seen = {0};
    map_put(&seen, SLICE(SHIM_MARK), &words);
    ARRAY_PUSH(&words.all, text_format(SHIM_MARK "=%s", claim_path));
    add_variables(&words, &seen, buffer_slice(&for_mpi));
    add_variables(&words, &seen, msgpack_get(launch, "variables"));
    add_variables(&words, &seen, msgpack_get(launch, "env"));
    ARRAY_PUSH(&words.all, NULL);
    map_free(&seen);
    buffer_free(&for_mpi);
    return words.all.items;
}

static char **arguments_of(struct slice launch)
{
    struct words words = {0};
    struct slice rest = msgpack_items(msgpack_get(launch, "command"));
    for (struct slice word; msgpack_take(&rest, &word);)
        ARRAY_PUSH(&words.all, slice_copy(msgpack_bytes(word)));
    ARRAY_PUSH(&words.all, NULL);
    return words.all.items;
}

static void set_limits(struct slice order, struct slice launch)
{
    struct rlimit files;
    int64_t most = msgpack_get_int(order, "max_open_files", 0);
    if (most > 0 && getrlimit(RLIMIT_NOFILE, &files) == 0 && (rlim_t)most <= files.rlim_max) {
        files.rlim_cur = (rlim_t)most;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    int64_t mask = msgpack_get_int(launch, "umask", -1);
    if (mask >= 0)
        umask((mode_t)mask);
}

/* Runs in the child, and returns only what went wrong. */
static struct member_report become(struct slice order, const char *claim_path, const int outputs[2],
                                   const struct pmi *pmi)
{
    struct slice launch = msgpack_get(order, "launch");
    struct member_id id = member_id_decode(launch);
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(outputs[0], STDOUT_FILENO);
    dup2(outputs[1], STDERR_FILENO);
    set_limits(order, launch);
    struct error error;
    if (!bind_self(launch, &error))
        return member_report_end(id, MEMBER_EXITED, MEMBER_EXIT_OURS, "%.300s", error.message);
    const char *workdir = msgpack_copy_text(msgpack_get(launch, "workdir"));
    if (workdir && chdir(workdir) != 0)
        return member_report_end(id, MEMBER_EXITED, MEMBER_EXIT_OURS, "could not enter %.300s: %s",
                                 workdir, strerror(errno));
    char **arguments = arguments_of(launch);
    const char *program = arguments[0] ? arguments[0] : "";
    environ = environment_of(launch, claim_path, pmi); /* whose PATH is the one to search */
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execvp(program, arguments);
    bool missing = errno == ENOENT;
    return member_report_end(
        id, MEMBER_EXITED, missing ? MEMBER_EXIT_NOT_FOUND : MEMBER_EXIT_NOT_EXECUTABLE,
        "could not run %.300s: %s", program, missing ? "command not found" : strerror(errno));
}

pid_t command_start(struct slice order, const char *claim_path, const int outputs[2],
                    const struct pmi *pmi, struct member_report *report)
{
    int failure[2] = {-1, -1}; /* closed unwritten by a successful exec */
    pid_t pid = pipe2(failure, O_CLOEXEC) == 0 ? fork() : -1;
    if (pid == 0) {
        struct member_report why = become(order, claim_path, outputs, pmi);
        file_write_all(failure[1], (struct slice){(const char *)&why, sizeof(why)});
        _exit(MEMBER_EXIT_OURS);
    }
    if (pid < 0)
        *report = member_report_end(report->id, MEMBER_EXITED, MEMBER_EXIT_OURS,
                                    "could not be started: %s", strerror(errno));
    close(failure[1]);
    if (pid > 0 && read(failure[0], report, sizeof(*report)) == sizeof(*report)) {
        waitpid(pid, NULL, 0);
        pid = -1;
    }
    close(failure[0]);
    return pid;
}
