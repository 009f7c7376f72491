#include "exec/swapper.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "exec/checkpoint.h"
#include "exec/shim_files.h"
#include "os/clock.h"

struct answer {
    bool ok;
    struct error error;
};

_Noreturn static void run_child(const struct cell *cell, int socket)
{
    struct checkpoint checkpoint;
    struct answer answer = {0};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "tutti-swap");
    answer.ok = checkpoint_save(&checkpoint, cell, &answer.error);
    if (send(socket, &answer, sizeof(answer), MSG_NOSIGNAL) > 0 && answer.ok &&
        recv(socket, &(char){0}, 1, 0) == 1) {
        answer.ok = checkpoint_restore(&checkpoint, &answer.error);
        send(socket, &answer, sizeof(answer), MSG_NOSIGNAL);
    }
    _exit(0);
}

static bool start_child(struct swapper *swapper, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return error_system(error, "could not be swapped out");
    pid_t pid = fork();
    if (pid == 0)
        run_child(swapper->cell, ends[1]);
    bool ok = pid > 0 || error_system(error, "could not be swapped out");
    close(ends[1]);
    if (!ok)
        close(ends[0]);
    swapper->child = ok ? pid : 0;
    swapper->socket = ok ? ends[0] : 0;
    return ok;
}

struct pollfd swapper_polled(const struct swapper *swapper)
{
    return (struct pollfd){swapper->socket ? swapper->socket : -1, POLLIN};
}

void swapper_note_reaped(struct swapper *swapper, pid_t pid)
{
    if (pid == swapper->child)
        swapper->child = 0;
}

void swapper_close(struct swapper *swapper)
{
    if (swapper->child)
        kill(swapper->child, SIGKILL);
    if (swapper->socket)
        close(swapper->socket);
    swapper->child = swapper->socket = 0;
}

static bool hear_child(struct swapper *swapper, struct error *error)
{
    struct answer answer;
    ssize_t size = recv(swapper->socket, &answer, sizeof(answer), MSG_DONTWAIT);
    bool has_answered = size == sizeof(answer), is_going = swapper->phase == SWAPPER_GOING;
    if (size < 0 && (swapper->phase == SWAPPER_OUT || clock_steady_ms() < swapper->deadline_ms))
        return true;
    if (has_answered && answer.ok && is_going) {
        swapper->phase = SWAPPER_OUT;
        return true;
    }
    swapper_close(swapper);
    if (has_answered && (answer.ok || is_going))
        swapper->phase = SWAPPER_IN;
    return (has_answered && answer.ok) ||
           error_set(error, ERROR_FAILED, "could not be swapped %s: %.300s",
                     is_going ? "out" : "in",
                     has_answered ? answer.error.message
                     : size < 0   ? "the driver took too long"
                                  : "the process that does that was killed");
}

bool swapper_serve(struct swapper *swapper, struct error *error)
{
    if (swapper->socket && !hear_child(swapper, error))
        return false;
    bool wants_out = swap_turn_is_out(swapper->wanted_turn);
    if (swapper->phase == (wants_out ? SWAPPER_OUT : SWAPPER_IN)) {
        if (swapper->done_turn != swapper->wanted_turn &&
            !shim_write_turn(swapper->cell->state_dir, swapper->cell->id, swapper->wanted_turn))
            return error_system(error, "could not record that it was swapped");
        swapper->done_turn = swapper->wanted_turn;
    } else if (swapper->phase == SWAPPER_IN || swapper->phase == SWAPPER_OUT) {
        if (wants_out && !start_child(swapper, error))
            return false;
        if (!wants_out)
            send(swapper->socket, "", 1, MSG_NOSIGNAL);
        swapper->phase = wants_out ? SWAPPER_GOING : SWAPPER_COMING;
        swapper->deadline_ms = clock_steady_ms() + SWAP_PATIENCE_MS;
    }
    return true;
}
