/* A shim goes through three phases, and may skip the later ones:
 *
 *     running    the command runs
 *     stopping   a signal has gone to every process; at `deadline_ms` the grace is over
 *     killing    every process is killed, again and again, until none is left
 *
 * It is finished when it has no children: as a subreaper it inherits every orphan of the member, in
 * whatever session. Only then does it write the report. A PMIx server does not count. */
#include "exec/shim.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "exec/command.h"
#include "exec/process.h"
#include "os/clock.h"
#include "os/file.h"
#include "request/signals.h"
#include "wire/frame.h"
#include "wire/output.h"

enum {
    LEFTOVER_GRACE_MS = 1000, /* for processes that the command left behind */
    KILL_PERIOD_MS = 20,
    OWN_POLLED = 3, /* signals, then stdout and stderr, by their numbers */
};

enum phase {
    RUNNING,
    STOPPING,
    KILLING,
};

struct shim {
    struct slice launch;
    enum phase phase;
    int64_t deadline_ms;   /* of the phase, on the steady clock */
    bool asked_to_stop;    /* by the request's own signal, so every process has the whole grace */
    bool was_told_to_stop; /* in any way */
    bool timed_out;
    bool terminated; /* from outside, while the command ran and nobody had asked it to stop */
    pid_t command;   /* 0 once it has been reaped */
    struct member_report report;
    struct pmi *pmi;              /* or NULL */
    struct member_report mpi_end; /* its fate is MEMBER_RUNNING unless MPI has ended the member */
    struct pollfd polled[OWN_POLLED + PMI_POLLED];
    int log_fd;
    off_t log_size;
    int log_errno; /* why some output was lost */
};

char *shim_path(const char *state_dir, struct member_id id, enum shim_file file)
{
    return text_format("%s/%s/%" PRId64 ".%" PRId64 ".%" PRId64 "%s", state_dir,
                       file == SHIM_LOG ? "logs" : "members", id.job, id.attempt, id.rank,
                       file == SHIM_END ? ".end" : "");
}

/* `record` has room for its header. A full disk costs output, but never the member or the format.
 */
static void write_record(struct shim *shim, int stream, char *record, size_t size)
{
    output_write_header(record, stream, size);
    if (file_write_all(shim->log_fd, (struct slice){record, OUTPUT_HEADER_BYTES + size})) {
        shim->log_size += (off_t)(OUTPUT_HEADER_BYTES + size);
    } else {
        shim->log_errno = errno;
        if (ftruncate(shim->log_fd, shim->log_size) != 0)
            shim->log_fd = -1;
    }
}

static void print(struct shim *shim, const char *prefix, struct slice text, const char *suffix)
{
    char *record =
        text_format("%*s%s%.*s%s", OUTPUT_HEADER_BYTES, "", prefix, SLICE_ARGS(text), suffix);
    write_record(shim, STDERR_FILENO, record, strlen(record) - OUTPUT_HEADER_BYTES);
    free(record);
}

static void say(struct shim *shim, const char *message)
{
    print(shim, "tutti: ", slice_of(message), "\n");
}

/* False when there was nothing to read. */
static bool copy_output(struct shim *shim, int stream)
{
    char record[OUTPUT_HEADER_BYTES + OUTPUT_MAX_RECORD_BYTES];
    struct pollfd *pipe = &shim->polled[stream];
    ssize_t got = read(pipe->fd, record + OUTPUT_HEADER_BYTES, OUTPUT_MAX_RECORD_BYTES);
    if (got > 0)
        write_record(shim, stream, record, (size_t)got);
    else if (got == 0)
        pipe->fd = -1;
    return got > 0;
}

static void signal_all(const struct shim *shim, int signal)
{
    /* The group is signalled in one step, which a fork cannot slip past. Its number is certainly
     * ours only until its leader has been reaped. */
    struct process_list everyone = process_list_read();
    struct process_list ours = process_descendants(&everyone, getpid());
    if (shim->command)
        kill(-shim->command, signal);
    ARRAY_EACH (process, &ours.all) {
        if (pmi_is_server(shim->pmi, process))
            continue;
        if (!shim->command || process->group != shim->command)
            kill(process->pid, signal);
        kill(process->pid, SIGCONT);
    }
    ARRAY_FREE(&ours.all);
    ARRAY_FREE(&everyone.all);
}

static void kill_all(struct shim *shim)
{
    signal_all(shim, SIGKILL);
    shim->phase = KILLING;
    shim->deadline_ms = clock_steady_ms() + KILL_PERIOD_MS;
}

/* The grace runs from the first signal; a later one can only shorten it. */
static void stop_all(struct shim *shim, int signal, int64_t grace_ms)
{
    if (shim->phase == KILLING)
        return;
    signal_all(shim, signal);
    int64_t deadline_ms = clock_steady_ms() + grace_ms;
    if (shim->phase == RUNNING || deadline_ms < shim->deadline_ms)
        shim->deadline_ms = deadline_ms;
    shim->phase = STOPPING;
}

static void obey(struct shim *shim, int signal)
{
    int64_t grace_ms = msgpack_get_int(shim->launch, "grace_ms", 0);
    shim->was_told_to_stop |= signal == SIGTERM || signal == shim_signal(STOP_SIGNAL) ||
                              signal == shim_signal(STOP_INTERRUPT) ||
                              signal == shim_signal(STOP_KILL);
    if (signal == SIGTERM) {
        shim->terminated |= shim->phase == RUNNING;
        signal = shim_signal(STOP_SIGNAL);
    }
    if (signal == shim_signal(STOP_KILL)) {
        kill_all(shim);
    } else if (signal == shim_signal(STOP_INTERRUPT)) {
        stop_all(shim, SIGINT, grace_ms);
    } else if (signal == shim_signal(STOP_SIGNAL) && !shim->asked_to_stop) {
        shim->asked_to_stop = true;
        stop_all(shim, (int)msgpack_get_int(shim->launch, "stop_signal", SIGTERM), grace_ms);
    }
}

static void note_status(struct shim *shim, int status)
{
    struct member_id id = shim->report.id;
    if (WIFEXITED(status)) {
        shim->report = member_report_end(id, MEMBER_EXITED, WEXITSTATUS(status),
                                         "exited with status %d", WEXITSTATUS(status));
    } else {
        const char *name = signals_name(WTERMSIG(status));
        shim->report = member_report_end(id, MEMBER_EXITED, MEMBER_EXIT_SIGNAL + WTERMSIG(status),
                                         "was killed by %s", name ? name : "a signal");
    }
    shim->command = 0;
}

/* True only of the children that were alive throughout the call. */
static bool has_only_servers(const struct shim *shim)
{
    if (shim->command || !pmi_has_servers(shim->pmi))
        return false;
    struct process_list everyone = process_list_read();
    pid_t self = getpid();
    bool only = true;
    ARRAY_EACH (process, &everyone.all)
        only &= process->parent != self || pmi_is_server(shim->pmi, process);
    ARRAY_FREE(&everyone.all);
    return only;
}

/* Returns how many there were, or -1 once no child is left. */
static int reap_ended(struct shim *shim)
{
    int count = 0;
    int status;
    pid_t pid;
    for (; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0; count++) {
        if (pid == shim->command)
            note_status(shim, status);
    }
    return pid < 0 ? -1 : count;
}

/* False once none of the member is left. */
static bool reap(struct shim *shim)
{
    bool was_running = shim->command != 0;
    bool is_over;
    int count;
    do { /* a child that ends during the look may have left an orphan unseen */
        is_over = has_only_servers(shim);
        count = reap_ended(shim);
    } while (count > 0);
    bool alive = count == 0 && !is_over;
    if (alive && was_running && !shim->command && !shim->asked_to_stop)
        stop_all(shim, SIGTERM, LEFTOVER_GRACE_MS);
    return alive;
}

static void on_deadline(struct shim *shim)
{
    if (shim->phase == RUNNING) {
        shim->timed_out = true;
        obey(shim, shim_signal(STOP_SIGNAL));
    } else {
        kill_all(shim);
    }
}

/* Returns at that time on the steady clock, or once it has dealt with some output or some of MPI.
 * The result is a signal that has come, or 0. */
static int take_turn(struct shim *shim, int64_t until_ms)
{
    int64_t due_ms = pmi_prepare(shim->pmi, shim->polled + OWN_POLLED);
    int64_t wait_ms = (due_ms < until_ms ? due_ms : until_ms) - clock_steady_ms();
    poll(shim->polled, COUNT_OF(shim->polled),
         wait_ms <= 0 ? 0 : (int)(wait_ms < INT_MAX ? wait_ms : INT_MAX));
    for (int stream = 1; stream <= 2; stream++) {
        if (shim->polled[stream].revents)
            copy_output(shim, stream);
    }
    struct pmi_news news = pmi_serve(shim->pmi, shim->polled + OWN_POLLED);
    if (news.output.size)
        print(shim, "", news.output, "");
    if (news.notice)
        say(shim, news.notice);
    /* A member that is being stopped keeps its grace, though other ranks have gone. */
    if (news.failure && shim->command && shim->phase == RUNNING) {
        shim->mpi_end = member_report_end(shim->report.id, MEMBER_EXITED, news.exit_code, "%.300s",
                                          news.failure);
        stop_all(shim, SIGTERM, LEFTOVER_GRACE_MS);
    }
    struct signalfd_siginfo signal;
    bool has_signal =
        shim->polled[0].revents && read(shim->polled[0].fd, &signal, sizeof(signal)) > 0;
    return has_signal ? (int)signal.ssi_signo : 0;
}

/* Rank 0 may finish while others still need its hub. */
static void linger(struct shim *shim)
{
    for (int signal = 0; (!signal || signal == SIGCHLD) && pmi_is_in_use(shim->pmi);)
        signal = take_turn(shim, INT64_MAX);
}

static void supervise(struct shim *shim)
{
    int64_t limit_ms = msgpack_get_int(shim->launch, "time_limit_ms", 0);
    shim->deadline_ms = limit_ms > 0 ? clock_steady_ms() + limit_ms : INT64_MAX;
    for (bool alive = true; alive;) {
        int signal = take_turn(shim, shim->deadline_ms);
        if (signal) {
            obey(shim, signal);
            alive = reap(shim);
        }
        if (alive && clock_steady_ms() >= shim->deadline_ms)
            on_deadline(shim);
    }
    for (int stream = 1; stream <= 2; stream++) {
        while (shim->polled[stream].fd >= 0 && copy_output(shim, stream))
            ;
    }
}

static void amend_report(struct shim *shim)
{
    struct member_report *report = &shim->report;
    /* A command that obeys by exiting with 0 has still not done its work. */
    int64_t stopped_status =
        report->exit_code
            ? report->exit_code
            : MEMBER_EXIT_SIGNAL + msgpack_get_int(shim->launch, "stop_signal", SIGTERM);
    if (shim->terminated) {
        *report = member_report_end(report->id, MEMBER_TERMINATED, stopped_status,
                                    "was stopped from outside tutti, by a SIGTERM to its shim");
    } else if (shim->timed_out) {
        struct buffer limit = {0};
        units_format_duration(&limit, msgpack_get_int(shim->launch, "time_limit_ms", 0));
        *report = member_report_end(report->id, MEMBER_TIMED_OUT, stopped_status,
                                    "reached its time limit of %s", buffer_text(&limit));
        buffer_free(&limit);
    } else if (shim->mpi_end.fate != MEMBER_RUNNING) {
        *report = shim->mpi_end;
    } else if (!report->exit_code && !shim->was_told_to_stop && pmi_is_unfinished(shim->pmi)) {
        *report =
            member_report_end(report->id, MEMBER_EXITED, 1, "exited without calling MPI_Finalize");
    }
    if (shim->log_errno)
        *report = member_report_end(report->id, report->fate, report->exit_code,
                                    "%.300s, but some output was lost: %s", report->detail,
                                    strerror(shim->log_errno));
    report->output_lost = shim->log_errno != 0;
    report->ended_at_ms = clock_wall_ms();
}

static bool run_command(struct shim *shim, struct slice order, const char *claim_path)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    shim->polled[0] = (struct pollfd){signalfd(-1, &all, SFD_CLOEXEC), POLLIN};
    int outputs[2];
    for (int stream = 1; stream <= 2; stream++) {
        int ends[2];
        if (shim->polled[0].fd < 0 || pipe2(ends, O_CLOEXEC) || fcntl(ends[0], F_SETFL, O_NONBLOCK))
            return false;
        shim->polled[stream] = (struct pollfd){ends[0], POLLIN};
        outputs[stream - 1] = ends[1];
    }
    if (!(shim->pmi = pmi_create(shim->launch)) && errno)
        return false;
    shim->command = command_start(order, claim_path, outputs, shim->pmi, &shim->report);
    pmi_close_bequest(shim->pmi);
    close(outputs[0]);
    close(outputs[1]);
    if (shim->command > 0)
        supervise(shim);
    else
        say(shim, shim->report.detail);
    amend_report(shim);
    if (!shim->report.exit_code && !shim->was_told_to_stop)
        linger(shim);
    pmi_destroy(shim->pmi);
    return true;
}

/* Like the calls that it makes, each of these leaves the cause of a failure in errno. */
static bool publish(const char *path, struct buffer *record, unsigned flags)
{
    struct error ignored;
    bool ok = file_publish(path, buffer_slice(record), flags, &ignored);
    buffer_free(record);
    return ok;
}

static bool claim(const char *path, struct slice launch)
{
    struct process self;
    if (!process_find(getpid(), &self))
        return false;
    char *boot_id = process_boot_id();
    struct cpu_mask held = process_mask_decode(msgpack_get(launch, "cpus"));
    struct buffer record = {0};
    struct msgpack_open map = msgpack_begin_map(&record);
    msgpack_put_int(msgpack_field(map, "pid"), self.pid);
    msgpack_put_int(msgpack_field(map, "start_time"), self.start_time);
    msgpack_put_text(msgpack_field(map, "boot_id"), boot_id);
    process_mask_encode(&held, msgpack_field(map, "cpus"));
    struct cpu_mask range = process_mask_decode(msgpack_get(launch, "roams"));
    process_mask_encode(&range, msgpack_field(map, "roams"));
    free(boot_id);
    return publish(path, &record, FILE_EXCLUSIVE);
}

/* The report is all that stands between the member and being thought killed, so a full disk is
 * waited out, for as long as the claim is there. */
static bool write_report(const struct shim *shim, const char *path, const char *claim_path)
{
    for (;; sleep(1)) {
        struct buffer record = {0};
        member_report_encode(&shim->report, &record);
        if (publish(path, &record, 0))
            return true;
        if ((errno != ENOSPC && errno != EDQUOT) || access(claim_path, F_OK) != 0)
            return false;
    }
}

int shim_main(void)
{
    struct buffer input = {0};
    struct error ignored;
    prctl(PR_SET_NAME, "tutti-shim");
    if (!file_read_all(STDIN_FILENO, "the order", 2 * FRAME_MAX_PAYLOAD_BYTES, &input, &ignored) ||
        !msgpack_get(buffer_slice(&input), "launch").size) {
        buffer_free(&input);
        return EINVAL;
    }
    dup2(STDOUT_FILENO, STDIN_FILENO); /* which is /dev/null */
    struct slice order = buffer_slice(&input);
    struct shim shim = {.launch = msgpack_get(order, "launch")};
    shim.report.id = member_id_decode(shim.launch);
    char *state_dir = slice_copy(msgpack_get_bytes(order, "state_dir"));
    char *claim_path = shim_path(state_dir, shim.report.id, SHIM_CLAIM);
    char *log_path = shim_path(state_dir, shim.report.id, SHIM_LOG);
    char *end_path = shim_path(state_dir, shim.report.id, SHIM_END);

    bool ok = prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 && chdir("/") == 0 &&
              claim(claim_path, shim.launch) &&
              (shim.log_fd = open(log_path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC,
                                  0600)) >= 0 &&
              run_command(&shim, order, claim_path) && write_report(&shim, end_path, claim_path);
    int status = ok ? 0 : errno;
    free(end_path);
    free(log_path);
    free(claim_path);
    free(state_dir);
    buffer_free(&input);
    return status;
}
