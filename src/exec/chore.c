#include "exec/chore.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "exec/environment.h"
#include "os/clock.h"
#include "request/signals.h"

enum {
    KEPT_BYTES = 4096,
    MAX_LINE_BYTES = 200,
    KILL_WAIT_MS = 5000, /* it may be stuck in the kernel, on a device or a mount */
    TETHER_FD = 10,      /* above those that scripts name */
};

/* Has the kernel kill this process group once nobody holds the pipe's other end. A parent's death
 * signal would reach only this process. */
static void tie_group(int tether)
{
    fcntl(tether, F_SETOWN, -getpid());
    fcntl(tether, F_SETSIG, SIGKILL);
    fcntl(tether, F_SETFL, O_ASYNC);
    fcntl(tether, F_DUPFD, TETHER_FD);
}

_Noreturn static void become(const struct chore *chore, int output, int tether, int failure)
{
    struct error error;
    setsid();
    tie_group(tether);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    if (!chore->cell || cell_enter(chore->cell, failure, &error)) {
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        struct words environment = chore->cell
                                       ? environment_of_member(chore->cell, (struct slice){0})
                                       : chore->environment;
        execve(chore->arguments.all.items[0], chore->arguments.all.items, environment.all.items);
        error_system(&error, "cannot run %s", chore->arguments.all.items[0]);
    }
    dprintf(STDERR_FILENO, "%s\n", error.message);
    _exit(MEMBER_EXIT_NOT_EXECUTABLE);
}

/* Keeps the last of its output. False if it is still running at that time, or when `stop` is
 * readable. */
static bool await_end(int pidfd, int output, int stop, int64_t until_ms, struct buffer *said)
{
    struct pollfd polled[] = {{pidfd, POLLIN}, {output, POLLIN}, {stop, POLLIN}};
    for (int64_t left_ms; !polled[2].revents && (left_ms = until_ms - clock_steady_ms()) > 0;) {
        poll(polled, COUNT_OF(polled), (int)(left_ms < INT_MAX ? left_ms : INT_MAX));
        ssize_t got = read(output, buffer_reserve(said, PIPE_BUF << 4), PIPE_BUF << 4);
        said->size += got > 0 ? (size_t)got : 0;
        if (said->size > KEPT_BYTES)
            buffer_consume(said, said->size - KEPT_BYTES);
        if (got == 0)
            polled[1].fd = -1;
        if (polled[0].revents)
            return true;
    }
    return false;
}

static void append_last_line(struct slice said, struct error *error)
{
    struct slice line = {0};
    for (said = slice_trim(said); said.size;)
        line = slice_cut(&said, '\n');
    line.size = line.size < MAX_LINE_BYTES ? line.size : MAX_LINE_BYTES;
    struct buffer shown = {0};
    text_append_printable(&shown, line);
    if (shown.size)
        error_append(error, ": %s", buffer_text(&shown));
    buffer_free(&shown);
}

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

static bool watch(const struct chore *chore, pid_t pid, int output, struct error *error)
{
    struct buffer said = {0};
    int pidfd = process_open(pid);
    int stop = chore->stops ? signalfd(-1, chore->stops, SFD_CLOEXEC) : -1;
    bool is_in_time = await_end(pidfd, output, stop, clock_steady_ms() + chore->timeout_ms, &said);
    if (!is_in_time) {
        kill(pid, SIGKILL); /* which may have no group yet */
        kill(-pid, SIGKILL);
        await_end(pidfd, output, -1, clock_steady_ms() + KILL_WAIT_MS, &said);
    }
    close_if_open(stop);
    close(pidfd);
    int status = 0;
    waitpid(pid, &status, is_in_time ? 0 : WNOHANG);
    struct buffer limit = {0};
    units_format_duration(&limit, chore->timeout_ms);
    const char *signal = WIFSIGNALED(status) ? signals_name(WTERMSIG(status)) : NULL;
    if (!is_in_time)
        error_set(error, ERROR_FAILED, "did not end within %s", buffer_text(&limit));
    else if (WIFSIGNALED(status))
        error_set(error, ERROR_FAILED, "was killed by %s", signal ? signal : "a signal");
    else
        error_set(error, ERROR_FAILED, "exited with status %d", WEXITSTATUS(status));
    append_last_line(buffer_slice(&said), error);
    buffer_free(&limit);
    buffer_free(&said);
    return is_in_time && status == 0;
}

bool chore_run(struct chore chore, struct error *error)
{
    int ends[2] = {-1, -1};
    int tether[2] = {-1, -1};
    int failure = 0;
    pid_t pid = -1;
    if (pipe2(ends, O_CLOEXEC) == 0 && fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0 &&
        pipe2(tether, O_CLOEXEC) == 0)
        pid = chore.cell ? cell_fork(chore.cell, &chore.cell->cgroup, &failure) : fork();
    if (pid == 0)
        become(&chore, ends[1], tether[0], failure);
    bool ok = pid > 0 || error_system(error, "could not be started");
    close_if_open(ends[1]);
    ok = ok && watch(&chore, pid, ends[0], error);
    if (pid > 0)
        fcntl(tether[0], F_SETFL, 0); /* so that a daemon that it has left lives on */
    close_if_open(ends[0]);
    close_if_open(tether[0]);
    close_if_open(tether[1]);
    words_free(&chore.environment);
    words_free(&chore.arguments);
    return ok;
}
