#include "exec/vigil.h"

#include <errno.h>
#include <limits.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "exec/brood.h"
#include "exec/ending.h"
#include "exec/hatch.h"
#include "exec/shim.h"
#include "exec/swapper.h"
#include "exec/wrapper.h"
#include "os/clock.h"
#include "schedule/lease.h"
#include "wire/output.h"

enum {
    LEFTOVER_GRACE_MS = 1000, /* for processes that the command left behind */
    /* What is polled: signals, then stdout and stderr by their numbers, and then these. */
    AT_SWAPPER = 3,
    AT_PMI,
    AT_HATCH = AT_PMI + PMI_POLLED,
    POLLED = AT_HATCH + HATCH_POLLED,
};

struct vigil {
    const struct cell *cell;
    struct log_writer *log;
    struct streams streams;
    struct hatch hatch;
    struct pmi *pmi; /* or NULL */
    struct command_process command;
    struct brood brood;
    struct swapper swapper;
    int64_t time_left_ms; /* of its limit, while it is swapped */
    struct ending ending;
    bool has_run;
    bool asked_to_stop; /* by the request's own signal, so every process has the whole grace */
    struct lease lease; /* zero for none */
    int64_t contact_ms;
    struct pollfd polled[POLLED];
};

/* False when there was nothing to read. */
static bool copy_output(struct vigil *vigil, int stream)
{
    char record[OUTPUT_HEADER_BYTES + OUTPUT_MAX_RECORD_BYTES];
    ssize_t size = streams_read(&vigil->streams, stream, record);
    if (size > 0)
        log_writer_add(vigil->log, stream, record, (size_t)size);
    else if (size < 0)
        vigil->polled[stream].fd = -1;
    return size > 0;
}

static void note_cause(struct vigil *vigil, enum ending_cause cause)
{
    if (vigil->brood.phase == BROOD_RUNNING)
        vigil->ending.cause = cause;
}

/* A shell on a terminal ignores SIGTERM, and expects to be hung up on. */
static void ask_to_stop(struct vigil *vigil)
{
    if (vigil->asked_to_stop)
        return;
    vigil->asked_to_stop = true;
    int signal = (int)msgpack_get_int(vigil->cell->launch, "stop_signal", SIGTERM);
    brood_stop(&vigil->brood, signal, msgpack_get_int(vigil->cell->launch, "grace_ms", 0));
    if (vigil->streams.is_terminal && signal == SIGTERM && vigil->brood.command)
        kill(vigil->brood.command, SIGHUP);
}

static void obey(struct vigil *vigil, const struct signalfd_siginfo *info)
{
    int signal = (int)info->ssi_signo;
    if (signal == SHIM_SIGNAL_CONTACT) {
        if ((int64_t)info->ssi_ptr > vigil->contact_ms)
            vigil->contact_ms = (int64_t)info->ssi_ptr;
        return;
    }
    if (signal == SHIM_SIGNAL_SWAP && (int64_t)info->ssi_ptr > vigil->swapper.wanted_turn)
        vigil->swapper.wanted_turn = (int64_t)info->ssi_ptr;
    if (signal == SHIM_SIGNAL_HALT && info->ssi_code == SI_QUEUE)
        vigil->ending.gpu_bytes = (int64_t)info->ssi_ptr;
    if (signal == SHIM_SIGNAL_KNOCK && vigil->brood.command)
        hatch_open(&vigil->hatch);
    if (signal == SIGTERM || signal == SHIM_SIGNAL_HALT)
        note_cause(vigil, signal == SIGTERM ? ENDING_TERMINATED : ENDING_HALTED);
    if (signal == shim_signal(STOP_KILL) || signal == SHIM_SIGNAL_HALT)
        brood_kill(&vigil->brood);
    else if (signal == shim_signal(STOP_INTERRUPT))
        brood_stop(&vigil->brood, SIGINT, msgpack_get_int(vigil->cell->launch, "grace_ms", 0));
    else if (signal == shim_signal(STOP_SIGNAL) || signal == SIGTERM)
        ask_to_stop(vigil);
    else
        return;
    vigil->ending.was_told_to_stop = true;
}

static void on_reaped(void *context, pid_t pid, int status)
{
    struct vigil *vigil = context;
    swapper_note_reaped(&vigil->swapper, pid);
    if (pid == vigil->command.pid)
        vigil->ending.command =
            command_finish(&vigil->command, vigil->cell->id, status, &vigil->has_run);
    else
        hatch_note_reaped(&vigil->hatch, pid, status);
}

/* False once none of the member is left. */
static bool reap(struct vigil *vigil)
{
    bool was_running = vigil->brood.command != 0;
    bool is_alive = brood_reap(&vigil->brood);
    if (is_alive && was_running && !vigil->brood.command &&
        (!vigil->asked_to_stop || vigil->brood.is_podman))
        brood_stop(&vigil->brood, SIGTERM, LEFTOVER_GRACE_MS);
    return is_alive;
}

static void serve_mpi(struct vigil *vigil)
{
    struct pmi_news news = pmi_serve(vigil->pmi, vigil->polled + AT_PMI);
    if (news.output.size)
        log_writer_print(vigil->log, news.output);
    if (news.notice)
        log_writer_say(vigil->log, news.notice);
    /* A member that is being stopped keeps its grace, though other ranks have gone. */
    if (news.failure && vigil->brood.command && vigil->brood.phase == BROOD_RUNNING) {
        note_cause(vigil, ENDING_MPI);
        vigil->ending.mpi = member_report_end(vigil->cell->id, MEMBER_EXITED, news.exit_code,
                                              "%.300s", news.failure);
        brood_stop(&vigil->brood, SIGTERM, LEFTOVER_GRACE_MS);
    }
}

/* Returns whether any signal had come. */
static bool take_signals(struct vigil *vigil)
{
    bool any = false;
    for (struct signalfd_siginfo info; read(vigil->polled[0].fd, &info, sizeof(info)) > 0;) {
        obey(vigil, &info);
        any = true;
    }
    return any;
}

/* Returns at that time on the steady clock, or once it has dealt with something; and whether that
 * was a signal. */
static bool take_turn(struct vigil *vigil, int64_t until_ms)
{
    int64_t due_ms = pmi_prepare(vigil->pmi, vigil->polled + AT_PMI);
    int64_t wait_ms = (due_ms < until_ms ? due_ms : until_ms) - clock_steady_ms();
    hatch_prepare(&vigil->hatch, vigil->polled + AT_HATCH);
    vigil->polled[AT_SWAPPER] = swapper_polled(&vigil->swapper);
    poll(vigil->polled, POLLED, wait_ms <= 0 ? 0 : (int)(wait_ms < INT_MAX ? wait_ms : INT_MAX));
    for (int stream = 1; stream <= 2; stream++) {
        if (vigil->polled[stream].revents)
            copy_output(vigil, stream);
    }
    serve_mpi(vigil);
    hatch_serve(&vigil->hatch, vigil->polled + AT_HATCH,
                vigil->brood.command && vigil->brood.phase != BROOD_KILLING);
    return vigil->polled[0].revents && take_signals(vigil);
}

/* The lease also cuts short the grace of a member that is stopping for another cause. */
static int64_t next_deadline_ms(const struct vigil *vigil)
{
    const struct brood *brood = &vigil->brood;
    if (!vigil->lease.kill_after_ms || brood->phase == BROOD_KILLING)
        return brood->deadline_ms;
    int64_t lease_ms =
        vigil->contact_ms +
        (brood->phase == BROOD_RUNNING ? vigil->lease.stop_after_ms : vigil->lease.kill_after_ms);
    return lease_ms < brood->deadline_ms ? lease_ms : brood->deadline_ms;
}

static void on_deadline(struct vigil *vigil)
{
    if (vigil->brood.phase != BROOD_RUNNING) {
        brood_kill(&vigil->brood);
        return;
    }
    bool is_time_up = next_deadline_ms(vigil) == vigil->brood.deadline_ms;
    note_cause(vigil, is_time_up ? ENDING_TIMED_OUT : ENDING_CUT_OFF);
    vigil->ending.was_told_to_stop = true;
    ask_to_stop(vigil);
}

/* While it is away its time limit stands still, and the swapper's deadline takes that one's place.
 */
static void follow_turns(struct vigil *vigil)
{
    struct swapper *swapper = &vigil->swapper;
    struct brood *brood = &vigil->brood;
    int64_t now_ms = clock_steady_ms();
    if (swapper->phase == SWAPPER_IN)
        vigil->time_left_ms =
            brood->deadline_ms == INT64_MAX ? INT64_MAX : brood->deadline_ms - now_ms;
    if (!swapper_serve(swapper, &vigil->ending.swap)) {
        note_cause(vigil, ENDING_SWAP);
        log_writer_say(vigil->log, vigil->ending.swap.message);
        vigil->ending.was_told_to_stop = true;
        ask_to_stop(vigil);
    } else if (swapper->phase == SWAPPER_IN) {
        brood->deadline_ms =
            vigil->time_left_ms == INT64_MAX ? INT64_MAX : now_ms + vigil->time_left_ms;
    } else {
        brood->deadline_ms = swapper->phase == SWAPPER_OUT ? INT64_MAX : swapper->deadline_ms;
    }
}

/* One that is away could do nothing with a grace. */
static void serve_swapper(struct vigil *vigil)
{
    if (vigil->swapper.wanted_turn && vigil->brood.phase == BROOD_RUNNING)
        follow_turns(vigil);
    if (vigil->swapper.phase == SWAPPER_IN || vigil->brood.phase == BROOD_RUNNING)
        return;
    swapper_close(&vigil->swapper);
    if (vigil->brood.phase == BROOD_STOPPING)
        brood_kill(&vigil->brood);
}

static void supervise(struct vigil *vigil)
{
    serve_swapper(vigil);
    while (!take_turn(vigil, next_deadline_ms(vigil)) || reap(vigil)) {
        serve_swapper(vigil);
        if (clock_steady_ms() >= next_deadline_ms(vigil))
            on_deadline(vigil);
    }
    for (int stream = 1; stream <= 2; stream++) {
        while (vigil->polled[stream].fd >= 0 && copy_output(vigil, stream))
            ;
    }
}

static bool open_descriptors(struct vigil *vigil)
{
    const struct cell *cell = vigil->cell;
    sigset_t all;
    sigfillset(&all);
    if (!streams_open(&vigil->streams, msgpack_get(cell->launch, "input")))
        return false;
    vigil->polled[0] = (struct pollfd){signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK), POLLIN};
    for (int stream = 1; stream <= 2; stream++)
        vigil->polled[stream] = (struct pollfd){vigil->streams.ours[stream], POLLIN};
    return vigil->polled[0].fd >= 0 && ((vigil->pmi = pmi_create(cell)) || !errno);
}

/* A stop may have come, or the lease have run out, while the prolog ran. */
static void run_command(struct vigil *vigil)
{
    const struct cell *cell = vigil->cell;
    struct brood *brood = &vigil->brood;
    *brood = (struct brood){vigil->pmi, on_reaped, vigil, .deadline_ms = INT64_MAX,
                            .is_podman = wrapper_is_podman(cell)};
    take_signals(vigil);
    /* An agent that has only just found the broker again will soon have an answer. */
    for (int64_t until_ms = clock_steady_ms() + vigil->lease.stop_after_ms, now_ms;
         brood->phase == BROOD_RUNNING && (now_ms = clock_steady_ms()) >= next_deadline_ms(vigil) &&
         now_ms < until_ms;)
        take_turn(vigil, until_ms);
    if (clock_steady_ms() >= next_deadline_ms(vigil))
        on_deadline(vigil);
    if (brood->phase != BROOD_RUNNING) {
        vigil->ending.command =
            member_report_end(cell->id, MEMBER_EXITED, MEMBER_EXIT_SIGNAL + SIGTERM,
                              "was stopped before it had started");
        return;
    }
    struct command_order order = {msgpack_get(cell->launch, "command"), vigil->streams.theirs,
                                  vigil->pmi};
    if (!command_start(&vigil->command, cell, &order)) {
        vigil->ending.command = member_report_end(cell->id, MEMBER_EXITED, MEMBER_EXIT_OURS,
                                                  "could not be started: %s", strerror(errno));
        return;
    }
    pmi_close_bequest(vigil->pmi);
    streams_close_theirs(&vigil->streams);
    int64_t limit_ms = msgpack_get_int(cell->launch, "time_limit_ms", 0);
    brood->command = vigil->command.pid;
    brood->deadline_ms = limit_ms > 0 ? clock_steady_ms() + limit_ms : INT64_MAX;
    supervise(vigil);
}

struct member_report vigil_keep(const struct cell *cell, struct log_writer *log, int64_t contact_ms)
{
    struct vigil vigil = {cell,
                          log,
                          .hatch = {cell, &vigil.streams, -1},
                          .swapper = {cell},
                          .contact_ms = contact_ms,
                          .lease = lease_of(msgpack_get_int(cell->launch, "lease_ms", 0),
                                            msgpack_get_int(cell->launch, "grace_ms", 0))};
    if (open_descriptors(&vigil))
        run_command(&vigil);
    else
        vigil.ending.command = member_report_end(cell->id, MEMBER_EXITED, MEMBER_EXIT_OURS,
                                                 "could not be started: %s", strerror(errno));
    swapper_close(&vigil.swapper);
    hatch_close(&vigil.hatch);
    if (!vigil.has_run && !vigil.ending.was_told_to_stop)
        log_writer_say(log, vigil.ending.command.detail);
    vigil.ending.left_mpi_unfinished = pmi_is_unfinished(vigil.pmi);
    vigil.ending.oom = cgroup_oom(&cell->cgroup);
    struct member_report report = ending_explain(&vigil.ending, cell->launch);
    report.ended_at_ms = clock_wall_ms();
    if (vigil.ending.oom && !report.exit_code)
        log_writer_say(log,
                       "the kernel killed one of the job's processes for want of memory (OOM)");
    /* Rank 0 may finish while others still need its hub. */
    while (!report.exit_code && !vigil.ending.was_told_to_stop && pmi_is_in_use(vigil.pmi))
        take_turn(&vigil, INT64_MAX);
    pmi_destroy(vigil.pmi);
    streams_close(&vigil.streams);
    return report;
}
