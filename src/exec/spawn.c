#include "exec/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include "base/text.h"
#include "exec/environment.h"
#include "exec/shim.h"
#include "os/file.h"

/* This path still names the running release after an upgrade has replaced its file. */
#define SELF "/proc/self/exe"

enum {
    MAX_SWEEPS = 50
};

static int spawn_with_input(int input, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_RDWR, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &all);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    int status = posix_spawn(pid, SELF, &actions, &attributes,
                             (char *[]){"tutti", SHIM_COMMAND, NULL}, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return status;
}

pid_t spawn_helper(const struct cell *cell, const char *command, struct slice order, int passed,
                   const struct words *environment)
{
    int failure;
    int input = file_open_in_memory(order);
    pid_t pid = input < 0 ? -1 : cell_fork(cell, &cell->shared, &failure);
    if (pid == 0) {
        struct error ignored;
        if (setsid() > 0 && dup2(input, STDIN_FILENO) >= 0 && dup2(passed, SPAWN_PASSED_FD) >= 0 &&
            fcntl(SPAWN_PASSED_FD, F_SETFD, 0) == 0 && cell_enter(cell, failure, &ignored))
            execve(SELF, (char *[]){"tutti", (char *)command, NULL}, environment->all.items);
        _exit(MEMBER_EXIT_OURS);
    }
    if (input >= 0)
        close(input);
    return pid;
}

int spawn_shim(struct slice order, const struct cpu_mask *cpus, pid_t *pid)
{
    int input = file_open_in_memory(order);
    if (input < 0)
        return errno;
    /* The shim inherits this thread's CPUs, which leaves no moment at which it has others. */
    struct cpu_mask own;
    bool move = sched_getaffinity(0, sizeof(own), own.sets) == 0 &&
                !CPU_EQUAL_S(sizeof(own), own.sets, cpus->sets) &&
                sched_setaffinity(0, sizeof(*cpus), cpus->sets) == 0;
    int status = spawn_with_input(input, pid);
    close(input);
    if (move)
        sched_setaffinity(0, sizeof(own), own.sets);
    return status;
}

static bool kill_marked(const char *mark)
{
    struct process_list everyone = process_list_read();
    bool any = false;
    ARRAY_EACH (process, &everyone.all) {
        if (!process_has_variable(process->pid, mark))
            continue;
        struct process_list below = process_descendants(&everyone, process->pid);
        kill(process->pid, SIGKILL);
        ARRAY_EACH (descendant, &below.all)
            kill(descendant->pid, SIGKILL);
        ARRAY_FREE(&below.all);
        any = true;
    }
    ARRAY_FREE(&everyone.all);
    return any;
}

void spawn_kill_strays(const char *claim_path)
{
    char *mark = text_format(ENVIRONMENT_MARK "=%s", claim_path);
    for (int sweep = 0; sweep < MAX_SWEEPS && kill_marked(mark); sweep++)
        ;
    free(mark);
}
