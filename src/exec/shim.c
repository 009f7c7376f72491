/* A shim's life:
 *
 *     claim, prolog, build the cell, keep the vigil, clear the cell, epilog, report
 *
 * It is a subreaper only between the hooks, so that a prolog may leave a daemon behind. */
#include "exec/shim.h"

#include <errno.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "exec/chore.h"
#include "exec/environment.h"
#include "exec/gpu_slice.h"
#include "exec/shim_files.h"
#include "exec/spawn.h"
#include "exec/vigil.h"
#include "exec/wrapper.h"
#include "os/clock.h"
#include "os/file.h"
#include "wire/frame.h"

enum {
    REMOVAL_TIMEOUT_MS = 30000
};

static sigset_t stop_signals(void)
{
    const int signals[] = {shim_signal(STOP_SIGNAL), shim_signal(STOP_INTERRUPT),
                           shim_signal(STOP_KILL), SHIM_SIGNAL_HALT, SIGTERM};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaddset(&set, signals[i]);
    return set;
}

static bool is_stop_pending(void)
{
    sigset_t stops = stop_signals();
    sigset_t pending;
    sigpending(&pending);
    sigandset(&pending, &pending, &stops);
    return !sigisemptyset(&pending);
}

/* `report` is NULL for the prolog, which a stop cuts short. */
static bool run_hook(const struct cell *cell, const struct member_report *report,
                     struct error *error)
{
    struct slice path = msgpack_get_bytes(cell->site, report ? "epilog" : "prolog");
    if (!path.size)
        return true;
    sigset_t stops = stop_signals();
    struct chore hook = {.environment = environment_of_hook(cell, report),
                         .timeout_ms = msgpack_get_int(cell->site, "hook_timeout_ms", 0),
                         .stops = report ? NULL : &stops};
    words_add(&hook.arguments, "%.*s", SLICE_ARGS(path));
    return chore_run(hook, error);
}

static void amend(struct member_report *report, const char *trouble, const char *cause)
{
    struct member_report amended =
        member_report_end(report->id, report->fate, report->exit_code, "%.200s, but %s%.160s",
                          report->detail, trouble, cause);
    memcpy(report->detail, amended.detail, sizeof(report->detail));
}

/* Podman forgets a container by itself, unless it was killed. It may leave a process behind. */
static void remove_container(const struct cell *cell)
{
    struct error ignored;
    chore_run((struct chore){wrapper_removal(cell), .timeout_ms = REMOVAL_TIMEOUT_MS, cell},
              &ignored);
}

static void kill_strays(const struct cell *cell)
{
    char *claim_path = shim_path(cell->state_dir, cell->id, SHIM_CLAIM);
    spawn_kill_strays(claim_path);
    free(claim_path);
}

static struct member_report run_member(struct cell *cell, struct log_writer *log,
                                       int64_t contact_ms)
{
    struct error error;
    /* The vigil takes a pending stop, and then starts nothing. */
    if (!run_hook(cell, NULL, &error) && !is_stop_pending()) {
        struct member_report report =
            member_report_end(cell->id, MEMBER_LOST, 0,
                              "could not start, since its host's prolog %.300s", error.message);
        report.blames_host = true;
        return report;
    }
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (!cell_build(cell, &error) || !gpu_slice_lay(cell, &error)) {
        log_writer_say(log, error.message);
        return member_report_end(cell->id, MEMBER_EXITED, MEMBER_EXIT_OURS, "%.390s",
                                 error.message);
    }
    struct member_report report = vigil_keep(cell, log, contact_ms);
    if (wrapper_is_podman(cell) && (report.exit_code || report.fate != MEMBER_EXITED)) {
        remove_container(cell);
        kill_strays(cell);
    }
    return report;
}

static struct member_report clear_up_orphan(struct cell *cell)
{
    struct error ignored;
    /* Without root, Podman can reach a container only while the process that monitors it lives. */
    if (wrapper_is_podman(cell) && cell_build(cell, &ignored))
        remove_container(cell);
    kill_strays(cell);
    shim_file_remove(cell->state_dir, cell->id, SHIM_HATCH);
    return member_report_end(cell->id, MEMBER_EXITED, MEMBER_EXIT_SIGNAL + SIGKILL,
                             "was killed, along with its shim");
}

static bool conclude(const struct cell *cell, struct member_report *report)
{
    struct error error;
    cell_demolish(cell);
    gpu_slice_remove(cell->state_dir, cell->id);
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    if (!run_hook(cell, report, &error)) {
        amend(report, "its host's epilog ", error.message);
        report->blames_host = true;
    }
    if (!report->ended_at_ms)
        report->ended_at_ms = clock_wall_ms();
    return shim_write_report(cell->state_dir, report);
}

/* It leaves the cause of a failure in errno. */
static bool live(struct cell *cell, struct slice order)
{
    if (msgpack_get_flag(order, "is_orphan")) {
        struct member_report report = clear_up_orphan(cell);
        return conclude(cell, &report);
    }
    struct log_writer log = {cell->state_dir, cell->id,
                             msgpack_get_int(cell->site, "log_limit_bytes", INT64_MAX)};
    if (!shim_write_claim(cell->state_dir, cell->launch, msgpack_get(cell->site, "cgroups")) ||
        !log_writer_open(&log))
        return false;
    struct member_report report =
        run_member(cell, &log, msgpack_get_int(order, "contact_ms", clock_steady_ms()));
    log_writer_close(&log);
    if ((report.output_lost = log.lost_errno != 0))
        amend(&report, "some output was lost: ", strerror(log.lost_errno));
    return conclude(cell, &report);
}

int shim_main(void)
{
    struct buffer input = {0};
    struct error ignored;
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_NAME, "tutti-shim");
    if (!file_read_all(STDIN_FILENO, "the order", 2 * FRAME_MAX_PAYLOAD_BYTES, &input, &ignored) ||
        !msgpack_get(buffer_slice(&input), "launch").size) {
        buffer_free(&input);
        return EINVAL;
    }
    dup2(STDOUT_FILENO, STDIN_FILENO); /* which is /dev/null */
    struct cell cell;
    cell_init(&cell, buffer_slice(&input));
    int status = chdir("/") == 0 && live(&cell, buffer_slice(&input)) ? 0 : errno;
    cell_free(&cell);
    buffer_free(&input);
    return status;
}
