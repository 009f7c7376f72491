#include "exec/ending.h"

#include <inttypes.h>
#include <signal.h>

#include "base/units.h"

/* The kernel counts its kills, and does not say whom they hit. */
static struct member_report explain_oom(const struct ending *ending,
                                        const struct member_report *end, struct slice launch)
{
    struct buffer text = {0};
    if (ending->command.exit_code != MEMBER_EXIT_SIGNAL + SIGKILL)
        buffer_printf(&text, "%.200s, after one of its processes ", end->detail);
    if (ending->oom == CGROUP_OOM_ABOVE) {
        buffer_printf(&text, "was killed by the kernel when its host ran out of memory (OOM)");
    } else {
        buffer_printf(&text, "ran out of memory (OOM), and was killed at its limit of ");
        units_format_size(&text, msgpack_get_int(launch, "mem_limit_bytes", 0));
        buffer_printf(&text, "; ask for more with --mem");
    }
    struct member_report report =
        member_report_end(end->id, MEMBER_EXITED, end->exit_code, "%s", buffer_text(&text));
    buffer_free(&text);
    return report;
}

static struct member_report explain_time_limit(struct member_id id, int64_t status,
                                               struct slice launch)
{
    struct buffer limit = {0};
    units_format_duration(&limit, msgpack_get_int(launch, "time_limit_ms", 0));
    struct member_report report = member_report_end(
        id, MEMBER_TIMED_OUT, status, "reached its time limit of %s", buffer_text(&limit));
    buffer_free(&limit);
    return report;
}

struct member_report ending_explain(const struct ending *ending, struct slice launch)
{
    const struct member_report *end = &ending->command;
    /* A command that obeys by exiting with 0 has still not done its work. */
    int64_t stopped_status =
        end->exit_code ? end->exit_code
                       : MEMBER_EXIT_SIGNAL + msgpack_get_int(launch, "stop_signal", SIGTERM);
    switch (ending->cause) {
    case ENDING_TERMINATED:
        return member_report_end(end->id, MEMBER_TERMINATED, stopped_status,
                                 "was stopped from outside tutti, by a SIGTERM to its shim");
    case ENDING_TIMED_OUT:
        return explain_time_limit(end->id, stopped_status, launch);
    case ENDING_HALTED:
        if (ending->gpu_bytes)
            return member_report_end(end->id, MEMBER_EXITED, stopped_status,
                                     "was killed since it used %" PRId64
                                     " MiB of a shared GPU, more "
                                     "than it had reserved, and another job's slice was in danger; "
                                     "reserve more with --gpu-mem",
                                     ending->gpu_bytes / UNITS_MIB);
        return member_report_end(end->id, MEMBER_EXITED, stopped_status,
                                 "was killed since its host was nearly out of memory, and it was "
                                 "the furthest over its reservation; reserve more with --mem");
    case ENDING_CUT_OFF:
        return member_report_end(end->id, MEMBER_LOST, 0,
                                 "stopped itself while the broker was out of reach, so as never to "
                                 "run twice");
    case ENDING_SWAP:
        return member_report_end(end->id, MEMBER_LOST, 0, "%.390s", ending->swap.message);
    case ENDING_MPI:
        return ending->oom ? explain_oom(ending, &ending->mpi, launch) : ending->mpi;
    case ENDING_OWN:
        break;
    }
    if (ending->oom && end->exit_code && !ending->was_told_to_stop)
        return explain_oom(ending, end, launch);
    if (!end->exit_code && !ending->was_told_to_stop && ending->left_mpi_unfinished)
        return member_report_end(end->id, MEMBER_EXITED, 1, "exited without calling MPI_Finalize");
    return *end;
}
