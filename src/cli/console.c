#include "cli/console.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <termios.h>
#include <unistd.h>

#include "base/memory.h"
#include "wire/msgpack.h"

enum {
    PIECE_BYTES = 64 << 10,
    LONGEST_REST_MS = 64, /* while the command is not reading */
    USUAL_ROWS = 24,
    USUAL_COLUMNS = 80,
};

struct console {
    struct client *client;
    struct buffer target;
    int events; /* an epoll of the client's interrupt_fd, the next two, and at times our input */
    int resizes;
    int timer;
    bool is_terminal;
    struct termios cooked;
    bool is_active;
    bool awaits_input;
    struct buffer piece;
    int64_t offset; /* of that */
    bool is_last;
    bool is_closed; /* the other end takes no more */
    bool owes_size;
    uint32_t call;   /* the stream of the one that is on its way, or 0 */
    int64_t rest_ms; /* the last wait for the command to read */
    bool is_resting;
};

struct console_size console_size(void)
{
    struct winsize size = {0};
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return (struct console_size){0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return (struct console_size){size.ws_row ? size.ws_row : USUAL_ROWS,
                                 size.ws_col ? size.ws_col : USUAL_COLUMNS};
}

static bool watch(const struct console *console, int operation, int fd)
{
    return epoll_ctl(console->events, operation, fd, &(struct epoll_event){EPOLLIN}) == 0;
}

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){fd, POLLIN}, 1, 0) > 0;
}

struct console *console_create(struct client *client, struct slice target)
{
    sigset_t resizes;
    sigemptyset(&resizes);
    sigaddset(&resizes, SIGWINCH);
    sigprocmask(SIG_BLOCK, &resizes, NULL);
    struct console *console = MEMORY_NEW(struct console);
    *console = (struct console){
        .client = client,
        .events = epoll_create1(EPOLL_CLOEXEC),
        .resizes = signalfd(-1, &resizes, SFD_CLOEXEC | SFD_NONBLOCK),
        .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK),
        .is_terminal = console_size().rows > 0,
    };
    buffer_append_slice(&console->target, target);
    if (watch(console, EPOLL_CTL_ADD, console->resizes) &&
        watch(console, EPOLL_CTL_ADD, console->timer) &&
        (client->interrupt_fd < 0 || watch(console, EPOLL_CTL_ADD, client->interrupt_fd)))
        return console;
    int cause = errno;
    console_destroy(console);
    errno = cause;
    return NULL;
}

void console_destroy(struct console *console)
{
    if (!console)
        return;
    console_pause(console);
    close(console->timer);
    close(console->resizes);
    close(console->events);
    buffer_free(&console->piece);
    buffer_free(&console->target);
    free(console);
}

void console_resume(struct console *console)
{
    if (!console || console->is_active || console->is_closed)
        return;
    console->is_active = true;
    console->owes_size = console->is_terminal;
    if (console->is_terminal && tcgetattr(STDIN_FILENO, &console->cooked) == 0) {
        struct termios raw = console->cooked;
        cfmakeraw(&raw);
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    }
}

void console_pause(struct console *console)
{
    if (!console || !console->is_active)
        return;
    console->is_active = false;
    console->call = 0;
    if (console->is_terminal)
        tcsetattr(STDIN_FILENO, TCSANOW, &console->cooked);
}

bool console_is_raw(const struct console *console)
{
    return console && console->is_active && console->is_terminal;
}

static bool wants_input(const struct console *console)
{
    return !console->piece.size && !console->is_last && !console->is_closed && !console->call;
}

/* A file is always readable, and so is never waited for, which epoll could not do. */
static void read_input(struct console *console)
{
    if (wants_input(console) && is_readable(STDIN_FILENO)) {
        ssize_t got = read(STDIN_FILENO, buffer_reserve(&console->piece, PIECE_BYTES), PIECE_BYTES);
        console->piece.size = got > 0 ? (size_t)got : 0;
        console->is_last = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    }
}

static void send_piece(struct console *console)
{
    struct buffer params = {0};
    buffer_append_slice(&params, buffer_slice(&console->target));
    struct msgpack_open map = {&params};
    struct console_size size = console_size();
    msgpack_put_int(msgpack_field(map, "offset"), console->offset);
    msgpack_put_binary(msgpack_field(map, "bytes"), buffer_slice(&console->piece));
    msgpack_put_bool(msgpack_field(map, "is_last"), console->is_last);
    msgpack_put_int(msgpack_field(map, "rows"), size.rows);
    msgpack_put_int(msgpack_field(map, "columns"), size.columns);
    console->call = client_start(console->client, "jobs.input", buffer_slice(&params));
    console->owes_size = false;
    buffer_free(&params);
}

static void advance(struct console *console)
{
    struct signalfd_siginfo info;
    uint64_t expirations;
    while (read(console->resizes, &info, sizeof(info)) > 0)
        console->owes_size = console->is_terminal;
    console->is_resting &= read(console->timer, &expirations, sizeof(expirations)) <= 0;
    read_input(console);
    if (!console->call && !console->is_resting && !console->is_closed &&
        (console->piece.size || console->is_last || console->owes_size))
        send_piece(console);
    if (wants_input(console) != console->awaits_input) {
        console->awaits_input = !console->awaits_input;
        watch(console, console->awaits_input ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, STDIN_FILENO);
    }
}

static void rest(struct console *console)
{
    console->rest_ms = console->rest_ms ? 2 * console->rest_ms : 1;
    console->rest_ms = console->rest_ms < LONGEST_REST_MS ? console->rest_ms : LONGEST_REST_MS;
    console->is_resting = true;
    timerfd_settime(console->timer, 0,
                    &(struct itimerspec){.it_value = {.tv_nsec = console->rest_ms * 1000000}},
                    NULL);
}

/* That the command has ended, we learn from its output. */
static bool take_answer(struct console *console, const struct frame *frame, struct error *error)
{
    console->call = 0;
    if (frame->type == FRAME_FAIL) {
        frame_read_fail(frame->payload, error);
        console->is_closed = error->code == ERROR_NOT_FOUND;
        console->owes_size = console->is_terminal;
        rest(console);
        return console->is_closed || error->code == ERROR_UNAVAILABLE;
    }
    int64_t taken = msgpack_get_int(frame->payload, "offset", 0) - console->offset;
    if (taken < 0 || taken > (int64_t)console->piece.size)
        return error_set(error, ERROR_FAILED, "something else is feeding the job's input");
    if (taken) {
        buffer_consume(&console->piece, (size_t)taken);
        console->offset += taken;
        console->rest_ms = 0;
    } else if (console->piece.size) {
        rest(console);
    }
    console->is_closed = msgpack_get_flag(frame->payload, "is_closed");
    return true;
}

bool console_next(struct console *console, struct client *client, struct frame *frame,
                  struct error *error)
{
    if (!console || !console->is_active)
        return client_next(client, frame, error);
    for (int interrupt_fd = client->interrupt_fd;;) {
        advance(console);
        client->interrupt_fd = console->events;
        bool ok = client_next(client, frame, error);
        client->interrupt_fd = interrupt_fd;
        if (!ok || (frame->stream ? frame->stream != console->call : is_readable(interrupt_fd)))
            return ok;
        if (frame->stream && !take_answer(console, frame, error))
            return false;
        if (console->is_closed) { /* the rest of a gang may run on, and Ctrl-C must stop it */
            console_pause(console);
            return client_next(client, frame, error);
        }
    }
}
