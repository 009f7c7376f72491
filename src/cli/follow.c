#include "cli/follow.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "cli/job_view.h"
#include "cli/print.h"
#include "os/clock.h"
#include "os/file.h"
#include "schedule/report.h"
#include "wire/output.h"

enum {
    RETRY_MS = 100,
    REFUSING_MS = 2000, /* a lone broker that says why it cannot answer is not waited for longer */
    QUIET_MS = 1000,    /* a shorter absence of the broker goes unmentioned */
    STALL_MS = 1000,    /* how long a reader is waited for after an interruption */
    HOST_PATIENCE_MS = 15000, /* for an agent that has the output of a job that has ended */
};

static struct slice job_of(const struct follower *follower)
{
    return buffer_slice(&follower->job);
}

static int64_t attempt_of(const struct follower *follower)
{
    return follower->only_attempt ? follower->only_attempt
                                  : msgpack_get_int(job_of(follower), "attempt", 0);
}

/* How many members have started in this attempt, which for an elastic job grows. */
static int64_t ranks_of(const struct follower *follower)
{
    if (!follower->only_attempt)
        return msgpack_get_int(job_of(follower), "ranks", 0);
    int64_t ranks = 0;
    struct slice attempts = msgpack_items(msgpack_get(job_of(follower), "requeued"));
    for (struct slice attempt; msgpack_take(&attempts, &attempt);) {
        if (msgpack_get_int(attempt, "attempt", 0) != follower->only_attempt)
            continue;
        struct slice hosts = msgpack_items(msgpack_get(attempt, "hosts"));
        for (struct slice host; msgpack_take(&hosts, &host);)
            ranks += msgpack_get_int(host, "ranks", 0);
    }
    return ranks ? ranks : 1; /* for the broker to say what is wrong */
}

static struct msgpack_open name_attempt(const struct follower *follower, struct buffer *params)
{
    struct msgpack_open map = session_name_job(params, msgpack_get_bytes(job_of(follower), "id"));
    msgpack_put_int(msgpack_field(map, "attempt"), attempt_of(follower));
    return map;
}

void follower_take_signals(struct follower *follower)
{
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    sigset_t taken;
    sigemptyset(&taken);
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction action;
        if (sigaction(signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN) /* nohup */
            sigaddset(&taken, signals[i]);
    }
    follower->session->client.interrupt_fd = signalfd(-1, &taken, SFD_CLOEXEC);
    if (follower->session->client.interrupt_fd >= 0)
        sigprocmask(SIG_BLOCK, &taken, NULL);
}

static void send_cancel(const struct follower *follower)
{
    struct buffer params = {0};
    enum stop_mode gentle = follower->last_signal == SIGINT ? STOP_INTERRUPT : STOP_SIGNAL;
    stop_mode_encode(follower->interruptions > 1 ? STOP_KILL : gentle,
                     name_attempt(follower, &params));
    client_start(&follower->session->client, "jobs.cancel", buffer_slice(&params));
    client_flush(&follower->session->client);
    buffer_free(&params);
}

static void interrupt(struct follower *follower, int signal)
{
    follower->last_signal = signal;
    follower->interruptions++;
    follower->output_dropped |= follower->interruptions > 1;
    send_cancel(follower);
}

static int read_signal(const struct follower *follower)
{
    struct signalfd_siginfo info;
    ssize_t got = read(follower->session->client.interrupt_fd, &info, sizeof(info));
    return got == sizeof(info) ? (int)info.ssi_signo : SIGPIPE;
}

static void take_signal(struct follower *follower)
{
    int signal = read_signal(follower);
    if (signal != SIGPIPE) /* the write that failed has already acted on it */
        interrupt(follower, signal);
}

static bool next_frame(struct follower *follower, struct frame *frame, struct error *error)
{
    while (console_next(follower->console, &follower->session->client, frame, error)) {
        if (frame->stream)
            return true;
        take_signal(follower);
        if (follower->interruptions > 2)
            return error_set(error, ERROR_FAILED,
                             "the job has been told to stop, but is not known to have; check "
                             "`tutti jobs`");
    }
    return false;
}

bool follower_reconnect(struct follower *follower, int64_t limit_ms, struct error *error)
{
    struct client *client = &follower->session->client;
    int64_t start_ms = clock_steady_ms();
    for (bool told = false; error->code == ERROR_UNAVAILABLE;) {
        int64_t away_ms = clock_steady_ms() - start_ms;
        bool is_hopeless = client->refused && !client->has_rivals && away_ms > REFUSING_MS;
        if (limit_ms && (away_ms > limit_ms || is_hopeless))
            return false;
        if (!told && (told = away_ms > QUIET_MS))
            print_notice("waiting for the broker: %s", error->message);
        if (poll(&(struct pollfd){client->interrupt_fd, POLLIN}, 1, RETRY_MS) > 0 &&
            read_signal(follower) != SIGPIPE)
            return error_set(error, ERROR_FAILED,
                             "interrupted while the broker is away, so the job may run on; `tutti "
                             "cancel` stops it once the broker is back");
        if (client_connect(client, error) &&
            client_call(client, "ping", (struct slice){0}, NULL, NULL, error))
            return true;
    }
    return false;
}

/* With signals taken, a write that blocked would leave them unheard. So anything but a file gets
 * only as much at a time as a writable pipe is sure to take. A failure's cause is in errno. */
static bool write_output(struct follower *follower, int fd, struct slice bytes)
{
    int interrupt_fd = follower->session->client.interrupt_fd;
    if (interrupt_fd < 0 || lseek(fd, 0, SEEK_CUR) >= 0)
        return file_write_all(fd, bytes);
    while (bytes.size && !follower->output_dropped) {
        struct pollfd polled[] = {{fd, POLLOUT}, {interrupt_fd, POLLIN}};
        if (poll(polled, COUNT_OF(polled), follower->interruptions ? STALL_MS : -1) == 0) {
            follower->output_dropped = true;
        } else if (polled[1].revents) {
            take_signal(follower);
        } else if (polled[0].revents) {
            struct slice piece = {bytes.data, bytes.size < PIPE_BUF ? bytes.size : PIPE_BUF};
            if (!file_write_all(fd, piece))
                return false;
            bytes = slice_skip(bytes, piece.size);
        }
    }
    return true;
}

/* Standard error has not been through the job's terminal, so its lines lack their returns. */
static bool write_record(struct follower *follower, struct output_record record)
{
    struct slice rest = record.bytes;
    while (record.stream == STDERR_FILENO && console_is_raw(follower->console) &&
           slice_holds(rest, '\n')) {
        if (!write_output(follower, record.stream, slice_cut(&rest, '\n')) ||
            !write_output(follower, record.stream, SLICE("\r\n")))
            return false;
    }
    return write_output(follower, record.stream, rest);
}

static bool write_records(struct follower *follower, struct slice records, struct error *error)
{
    for (struct output_record record;
         !follower->output_dropped && output_read(&records, &record);) {
        follower->output_has_gap |= record.is_gap;
        if (write_record(follower, record))
            continue;
        if (follower->session->client.interrupt_fd < 0)
            return error_system(error, "cannot write the job's output");
        if (errno != EPIPE)
            print_notice("stopping the job, since its output cannot be written: %s",
                         strerror(errno));
        follower->output_refused = follower->output_dropped = true;
        interrupt(follower, SIGPIPE);
    }
    return true;
}

/* Copies the output of these ranks side by side, each from where it had got to. */
static bool copy_output(struct follower *follower, size_t first, size_t count, bool follow,
                        struct error *error)
{
    uint32_t last_stream = 0;
    follower->misses_host = false;
    if (attempt_of(follower))
        console_resume(follower->console);
    for (size_t rank = first; rank < first + count; rank++) {
        while (follower->offsets.count <= rank)
            ARRAY_PUSH(&follower->offsets, 0);
        struct buffer params = {0};
        struct msgpack_open map = name_attempt(follower, &params);
        msgpack_put_int(msgpack_field(map, "rank"), (int64_t)rank);
        msgpack_put_int(msgpack_field(map, "offset"), follower->offsets.items[rank]);
        msgpack_put_bool(msgpack_field(map, "follow"), follow);
        last_stream =
            client_start(&follower->session->client, "jobs.output", buffer_slice(&params));
        buffer_free(&params);
    }
    for (size_t open = count; open && !follower->output_dropped;) {
        struct frame frame;
        if (!next_frame(follower, &frame, error))
            return false;
        size_t from_last = (last_stream - frame.stream) / 2; /* a client's streams go up in twos */
        if (from_last >= count)
            continue;
        if (frame.type == FRAME_FAIL) {
            frame_read_fail(frame.payload, error);
            follower->misses_host = error->code == ERROR_UNAVAILABLE;
            return false;
        }
        struct slice records = msgpack_bytes(frame.payload);
        int64_t *offset = &follower->offsets.items[first + count - 1 - from_last];
        *offset = output_advance(*offset, records);
        if (!write_records(follower, records, error))
            return false;
        open -= frame.type == FRAME_END;
    }
    follower->missed_since_ms = 0;
    return true;
}

static bool copy_attempt(struct follower *follower, bool follow, struct error *error)
{
    if (follower->only_rank >= 0)
        return copy_output(follower, (size_t)follower->only_rank, 1, follow, error);
    size_t count = (size_t)ranks_of(follower);
    if (follow)
        return copy_output(follower, 0, count, true, error);
    struct error first_miss = {0};
    for (size_t rank = 0; rank < count; rank++) {
        if (copy_output(follower, rank, 1, false, error))
            continue;
        if (!follower->misses_host)
            return false;
        if (!first_miss.code)
            error_fill(&first_miss, error->code, "rank %zu is not shown: %s", rank, error->message);
        else
            print_notice("rank %zu is not shown: %s", rank, error->message);
    }
    if (first_miss.code)
        *error = first_miss;
    return !first_miss.code;
}

/* Until the job has ended or begun another attempt. */
static bool await_change(struct follower *follower, struct error *error)
{
    struct buffer params = {0};
    int64_t attempt = attempt_of(follower);
    int64_t ranks = ranks_of(follower);
    name_attempt(follower, &params);
    uint32_t stream = client_start(&follower->session->client, "jobs.wait", buffer_slice(&params));
    buffer_free(&params);
    struct frame frame = {0};
    while (frame.stream != stream) {
        if (!next_frame(follower, &frame, error))
            return false;
    }
    if (frame.type == FRAME_FAIL)
        return frame_read_fail(frame.payload, error);
    follower->job.size = 0;
    buffer_append_slice(&follower->job, frame.payload);
    follower->output_ended &= ranks_of(follower) == ranks;
    if (attempt_of(follower) != attempt) {
        follower->offsets.count = 0;
        follower->output_ended = false;
        if (attempt && follower->shows_output)
            print_notice("the job was requeued; this is attempt %" PRId64, attempt_of(follower));
    }
    return true;
}

/* Whether to wait on for the host that `cause` names. A job that is requeued leaves it behind. */
static bool awaits_host(struct follower *follower, const struct error *cause)
{
    int64_t now_ms = clock_steady_ms();
    if (!follower->missed_since_ms)
        follower->missed_since_ms = now_ms;
    int64_t away_ms = now_ms - follower->missed_since_ms;
    if (away_ms > QUIET_MS && !follower->has_told_of_host) {
        print_notice("waiting for the job's output: %s", cause->message);
        follower->has_told_of_host = true;
    }
    if (away_ms < HOST_PATIENCE_MS)
        return true;
    struct buffer params = {0}, job = {0};
    session_name_job(&params, msgpack_get_bytes(job_of(follower), "id"));
    bool has_ended = client_call(&follower->session->client, "jobs.get", buffer_slice(&params),
                                 NULL, &job, &(struct error){0}) &&
                     job_view_has_ended(buffer_slice(&job));
    if (has_ended)
        job_view_notice(buffer_slice(&job));
    buffer_free(&job);
    buffer_free(&params);
    return !has_ended;
}

static bool follow_to_end(struct follower *follower, struct error *error)
{
    for (;;) {
        bool owes_output =
            follower->shows_output && !follower->output_ended && !follower->output_dropped;
        if (!owes_output && job_view_has_ended(job_of(follower)))
            return true;
        bool ok = owes_output ? (follower->output_ended = copy_attempt(follower, true, error))
                              : await_change(follower, error);
        console_pause(follower->console); /* so that Ctrl-C is ours again */
        if (ok)
            continue;
        if (owes_output && follower->misses_host && !awaits_host(follower, error))
            return error_prefix(error, "its output is out of reach");
        if (!follower_reconnect(follower, 0, error))
            return false;
        if (follower->interruptions)
            send_cancel(follower);
    }
}

bool follower_show(struct follower *follower, bool follow, struct error *error)
{
    if (follower->only_attempt == msgpack_get_int(job_of(follower), "attempt", 0))
        follower->only_attempt = 0;
    return follow && !follower->only_attempt ? follow_to_end(follower, error)
                                             : copy_attempt(follower, false, error);
}

/* A command that merely failed has spoken for itself, and an interrupted one needs no comment. */
static bool is_worth_saying(const struct follower *follower)
{
    struct slice reason = msgpack_get_bytes(job_of(follower), "reason");
    bool spoke = slice_starts_with(reason, "could not run") ||
                 (slice_starts_with(reason, "exited with status") && !slice_holds(reason, ','));
    bool is_done_array =
        job_view_is_array(job_of(follower)) && job_view_is(job_of(follower), "done");
    return reason.size && !is_done_array && !follower->interruptions &&
           !(spoke && follower->shows_output);
}

int follower_run(struct follower *follower, struct error *error)
{
    if (!follow_to_end(follower, error))
        return COMMAND_FAILED;
    if (is_worth_saying(follower))
        job_view_notice(job_of(follower));
    int64_t status = msgpack_get_int(job_of(follower), "exit_code", -1);
    bool cut_short = follower->output_refused || (follower->output_dropped && status == 0);
    if (cut_short || (follower->interruptions && status < 0))
        return MEMBER_EXIT_SIGNAL + follower->last_signal;
    if (status == 0 && follower->output_has_gap) {
        print_notice("the job succeeded, but this has only part of its output; have it write to a "
                     "file, or raise execution.logs.member_limit");
        return EXIT_OURS;
    }
    /* A job that obeyed a cancel by exiting with 0 has still not done its work. */
    bool own = status > 0 || job_view_is(job_of(follower), "done") || follower->interruptions;
    return own ? (int)status : EXIT_OURS;
}

void follower_free(struct follower *follower)
{
    console_destroy(follower->console);
    buffer_free(&follower->job);
    ARRAY_FREE(&follower->offsets);
}
