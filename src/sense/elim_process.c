/* This forks, since posix_spawn cannot ask for a signal at the parent's death. The parent has other
 * threads, so until the exec the child makes only calls that are safe in a signal handler. */
#include "sense/elim_process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "os/file.h"

enum {
    OURS,
    THEIRS
};

static bool open_terminal(int ends[2])
{
    char name[64];
    struct termios modes;
    ends[OURS] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ends[OURS] < 0)
        return false;
    bool named = unlockpt(ends[OURS]) == 0 && ptsname_r(ends[OURS], name, sizeof(name)) == 0;
    ends[THEIRS] = named ? open(name, O_RDWR | O_NOCTTY | O_CLOEXEC) : -1;
    if (ends[THEIRS] < 0) {
        close(ends[OURS]);
        return false;
    }
    if (tcgetattr(ends[THEIRS], &modes) == 0) {
        cfmakeraw(&modes);
        modes.c_cc[VMIN] = 0; /* a prompt for a password reads nothing, and does not hang */
        tcsetattr(ends[THEIRS], TCSANOW, &modes);
    }
    return true;
}

/* Libraries such as NVML open descriptors that would survive an exec. */
static void close_other_descriptors(void)
{
#ifdef SYS_close_range
    if (syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0) == 0)
        return;
#endif
    for (int fd = STDERR_FILENO + 1; fd < 4096; fd++)
        close(fd);
}

static struct slice why_exec_failed(int cause)
{
    if (cause == ENOENT)
        return SLICE("cannot be run: it is gone, or the interpreter on its #! line is missing\n");
    if (cause == EACCES)
        return SLICE("cannot be run: permission to execute it or its interpreter is denied\n");
    return SLICE("cannot be run: the kernel refused to execute it\n");
}

static _Noreturn void become(const struct elim_program *program, pid_t parent, int output_fd,
                             int error_fd)
{
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(1);
    ioctl(output_fd, TIOCSCTTY, 0);
    dup2(output_fd, STDOUT_FILENO);
    dup2(error_fd, STDERR_FILENO);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    close_other_descriptors();

    for (int number = 1; number < NSIG; number++)
        sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    char **environment = (char **)program->environment;
    execve(program->arguments[0], (char **)program->arguments, environment);
    if (errno == ENOEXEC) /* a script with no #! line */
        execve("/bin/sh", (char *[]){"/bin/sh", (char *)program->path, NULL}, environment);
    file_write_all(STDERR_FILENO, why_exec_failed(errno));
    _exit(127);
}

bool elim_process_start(struct elim_process *process, const struct elim_program *program,
                        struct error *error)
{
    int output[2];
    int errors[2];
    if (!open_terminal(output) && pipe2(output, O_CLOEXEC) != 0)
        return error_system(error, "cannot make a pipe");
    if (pipe2(errors, O_CLOEXEC) != 0) {
        error_system(error, "cannot make a pipe");
        close(output[OURS]);
        close(output[THEIRS]);
        return false;
    }

    sigset_t all, before; /* the child must not run our handlers */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t parent = getpid();
    *process = (struct elim_process){fork(), output[OURS], errors[OURS]};
    if (process->pid == 0)
        become(program, parent, output[THEIRS], errors[THEIRS]);
    if (process->pid < 0) {
        error_system(error, "cannot start a process");
        close(output[OURS]);
        close(errors[OURS]);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(output[THEIRS]);
    close(errors[THEIRS]);
    return process->pid > 0;
}

/* The unreaped leader keeps its number from reuse, as a process, a group and a session. */
void elim_process_signal(const struct elim_process *process, int signal_number)
{
    pid_t leader = process->pid;
    if (kill(-leader, signal_number) != 0) /* it has not yet made its session */
        kill(leader, signal_number);
    /* Programs such as timeout(1) move to a group of their own. */
    DIR *folder = opendir("/proc");
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && getsid(pid) == leader && getpgid(pid) != leader)
            kill(pid, signal_number);
    }
    closedir(folder);
}

bool elim_process_reap(const struct elim_process *process, int *status)
{
    siginfo_t ended = {0};
    if (waitid(P_PID, (id_t)process->pid, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 ||
        ended.si_pid == 0)
        return false;
    elim_process_signal(process, SIGKILL);
    return waitpid(process->pid, status, WNOHANG) == process->pid;
}
