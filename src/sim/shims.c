#include "sim/shims.h"

#include <signal.h>

#include "base/units.h"

struct end {
    struct member_id member;
    enum member_fate fate;
    int64_t exit_code;
    int64_t turn; /* it holds only in this one; see schedule/swap.h */
};

void shims_free(struct shims *shims)
{
    ARRAY_EACH (item, &shims->ends.all)
        free(item->value);
    heap_free(&shims->ends);
}

static void plan_end(struct shims *shims, const struct job *job, int64_t at_ms, struct end end)
{
    struct end *kept = MEMORY_NEW(struct end);
    *kept = end;
    kept->turn = job->allocation.swap.turn;
    heap_push(&shims->ends, (struct heap_item){{(double)at_ms, (double)shims->planned++}, kept});
}

/* A member that is signalled at that time obeys, or is killed when its grace is over. */
static void plan_stop(struct shims *shims, const struct job *job, int64_t stops_in_ms,
                      int64_t at_ms, struct end end)
{
    bool obeys = stops_in_ms <= job->allocation.grace_ms;
    int64_t stop_signal = obeys ? job->request.stop_signal : SIGKILL;
    int64_t takes_ms = obeys ? stops_in_ms : job->allocation.grace_ms;
    end.exit_code = MEMBER_EXIT_SIGNAL + stop_signal;
    plan_end(shims, job, at_ms + (job->request.stop_signal == SIGKILL ? 0 : takes_ms), end);
}

/* Times count from the attempt's start, for a member that joins late too. They stand still
 * while it is swapped out, and swapping takes no time. */
static void launch(struct shims *shims, const struct job *job, struct member_id member,
                   const struct scenario_job *script)
{
    int64_t limit_ms = job->request.time_limit_ms;
    int64_t from_ms = job->started_at_ms + job->allocation.swap.away_ms;
    bool overruns = limit_ms != REQUEST_UNSET && limit_ms < script->runs_for_ms;
    if (script->runs_for_ms != SCENARIO_NEVER)
        plan_end(shims, job, from_ms + script->runs_for_ms,
                 (struct end){member, overruns ? MEMBER_TIMED_OUT : MEMBER_EXITED,
                              overruns ? MEMBER_EXIT_SIGNAL + job->request.stop_signal : 0});
    if (overruns)
        plan_stop(shims, job, script->stops_in_ms, from_ms + limit_ms,
                  (struct end){member, MEMBER_TIMED_OUT});
}

void shims_obey(struct shims *shims, const struct scheduler *scheduler, const struct effect *order,
                const struct scenario_job *script, int64_t now_ms)
{
    if (!scheduler_live_member(scheduler, order->member))
        return;
    const struct job *job = scheduler_find(scheduler, order->member.job);
    struct end end = {order->member, MEMBER_EXITED, MEMBER_EXIT_SIGNAL + SIGKILL};
    bool is_out = job->allocation.swap.husks.count;
    if (order->type == EFFECT_SWAP && is_out)
        plan_end(shims, job, now_ms, (struct end){order->member, MEMBER_RUNNING});
    else if (order->type != EFFECT_STOP)
        launch(shims, job, order->member, script);
    else if (order->mode == STOP_KILL || is_out)
        plan_end(shims, job, now_ms, end);
    else
        plan_stop(shims, job, script->stops_in_ms, now_ms, end);
}

int64_t shims_next_ms(struct shims *shims, const struct scheduler *scheduler)
{
    for (const struct heap_item *top; (top = heap_top(&shims->ends));) {
        const struct end *end = top->value;
        const struct member *member = scheduler_live_member(scheduler, end->member);
        if (member && member->allocation->swap.turn == end->turn)
            return (int64_t)top->keys[0];
        free(heap_pop(&shims->ends).value);
    }
    return INT64_MAX;
}

static void report_end(struct scheduler *scheduler, const struct end *end, int64_t now_ms)
{
    const struct member *member = scheduler_live_member(scheduler, end->member);
    struct buffer detail = {0};
    if (end->fate == MEMBER_TIMED_OUT) {
        buffer_append_text(&detail, "reached its time limit of ");
        units_format_duration(&detail, job_of(member->allocation)->request.time_limit_ms);
    } else {
        buffer_printf(&detail, "exited with status %d", (int)end->exit_code);
    }
    struct member_report report =
        member_report_end(end->member, end->fate, end->exit_code, "%s", buffer_text(&detail));
    buffer_free(&detail);
    report.swap_turn = end->turn;
    scheduler_report(scheduler, member->grant.machine, &report, now_ms);
}

bool shims_report(struct shims *shims, struct scheduler *scheduler, int64_t now_ms)
{
    bool any = false;
    for (; shims_next_ms(shims, scheduler) <= now_ms; any = true) {
        struct end *end = heap_pop(&shims->ends).value;
        report_end(scheduler, end, now_ms);
        free(end);
    }
    return any;
}
