#include "schedule/transition.h"

#include <assert.h>
#include <inttypes.h>

#include "base/text.h"

void transition_emit(struct scheduler *scheduler, enum effect_type type, const struct job *job)
{
    size_t count = scheduler->effects.count;
    const struct effect *effects = scheduler->effects.items;
    if (!count || effects[count - 1].type != type || effects[count - 1].member.job != job->id)
        ARRAY_PUSH(&scheduler->effects, (struct effect){type, {job->id}});
}

/* To the members that are live, but for EFFECT_FORGET, which goes to all. */
static void emit_to_members(struct scheduler *scheduler, const struct job *job,
                            enum effect_type type, enum stop_mode mode)
{
    ARRAY_EACH (member, &job->allocation.members) {
        struct member_id id = {job->id, job->attempt, member - job->allocation.members.items};
        if (!member->ended || type == EFFECT_FORGET)
            ARRAY_PUSH(&scheduler->effects, (struct effect){type, id, member->grant.machine, mode});
    }
}

static void set_reason(struct job *job, char *reason)
{
    free(job->reason);
    job->reason = reason;
}

void transition_start(struct scheduler *scheduler, struct job *job, const struct demand *demand,
                      int64_t now_ms)
{
    assert(job->state == JOB_WAITING);
    allocation_free(&job->allocation);
    allocation_place(&job->allocation, &scheduler->fleet, demand);
    list_remove(&job->ticket.link);
    list_append(&scheduler->active, &job->ticket.link);
    job->state = JOB_RUNNING;
    job->attempt++;
    job->started_at_ms = now_ms;
    set_reason(job, NULL);
    transition_emit(scheduler, EFFECT_CHANGED, job);
    emit_to_members(scheduler, job, EFFECT_LAUNCH, STOP_SIGNAL);
}

void transition_end(struct scheduler *scheduler, struct job *job, enum job_state state,
                    char *reason, int64_t now_ms)
{
    assert(!job->allocation.charged && state >= JOB_DONE);
    list_remove(&job->ticket.link);
    job->state = state;
    job->ended_at_ms = now_ms;
    set_reason(job, reason);
    buffer_free(&job->environment);
    resreq_destroy(job->resreq);
    job->resreq = NULL;
    transition_emit(scheduler, EFFECT_CHANGED, job);
}

void transition_stop(struct scheduler *scheduler, struct job *job, enum job_state verdict,
                     char *reason, enum stop_mode mode)
{
    assert(job_is_active(job));
    if (job->state == JOB_RUNNING || job->verdict == JOB_WAITING) {
        job->state = JOB_STOPPING;
        job->verdict = verdict;
        set_reason(job, reason);
        transition_emit(scheduler, EFFECT_CHANGED, job);
    } else {
        free(reason);
    }
    emit_to_members(scheduler, job, EFFECT_STOP, mode);
}

static char *reason_from(const struct job *job, const struct member_report *report)
{
    return job->request.members > 1
               ? text_format("rank %" PRId64 " %s", report->id.rank, report->detail)
               : text_copy(report->detail);
}

/* The first member to fail decides how the attempt ends. */
static void judge(struct scheduler *scheduler, struct job *job, const struct member_report *report)
{
    bool lost = report->fate == MEMBER_LOST;
    job->exit_code = lost ? JOB_NO_EXIT_CODE : report->exit_code;
    transition_stop(scheduler, job, lost && job->request.requeue ? JOB_WAITING : JOB_FAILED,
                    reason_from(job, report), STOP_SIGNAL);
}

static void finish_attempt(struct scheduler *scheduler, struct job *job, int64_t ended_at_ms)
{
    allocation_release(&job->allocation);
    scheduler->queue_is_stale = true;
    if (job->state == JOB_RUNNING) {
        job->exit_code = 0;
        transition_end(scheduler, job, JOB_DONE, text_copy(job->reason), ended_at_ms);
    } else if (job->verdict != JOB_WAITING) {
        transition_end(scheduler, job, job->verdict, text_copy(job->reason), ended_at_ms);
    } else {
        job->state = JOB_WAITING;
        job->exit_code = JOB_NO_EXIT_CODE;
        list_remove(&job->ticket.link);
        queue_insert(&scheduler->queue, &job->ticket);
        transition_emit(scheduler, EFFECT_CHANGED, job);
    }
    emit_to_members(scheduler, job, EFFECT_FORGET, STOP_SIGNAL);
}

void transition_member_ended(struct scheduler *scheduler, const struct member_report *report,
                             int64_t now_ms)
{
    struct job *job = scheduler_find(scheduler, report->id.job);
    scheduler_live_member(scheduler, report->id)->ended = true;
    job->allocation.ended_count++;
    if (job->state == JOB_RUNNING && (report->fate != MEMBER_EXITED || report->exit_code != 0))
        judge(scheduler, job, report);
    else if (job->verdict == JOB_CANCELLED && report->fate != MEMBER_LOST && job->exit_code <= 0)
        job->exit_code = report->exit_code;
    else if (job->state == JOB_RUNNING && report->output_lost)
        set_reason(job, reason_from(job, report));
    if (job->allocation.ended_count == job->allocation.members.count) {
        bool plausible = report->ended_at_ms >= job->started_at_ms && report->ended_at_ms <= now_ms;
        finish_attempt(scheduler, job, plausible ? report->ended_at_ms : now_ms);
    }
}
