#include "schedule/transition.h"

#include <assert.h>
#include <inttypes.h>

#include "base/text.h"
#include "schedule/swap.h"
#include "schedule/trip.h"
#include "schedule/turn.h"

void transition_emit(struct scheduler *scheduler, enum effect_type type, struct job *job)
{
    size_t count = scheduler->effects.count;
    const struct effect *effects = scheduler->effects.items;
    if (!count || effects[count - 1].type != type || effects[count - 1].member.job != job->id)
        ARRAY_PUSH(&scheduler->effects, (struct effect){type, {job->id}});
    job->has_unsaved_holds &= type != EFFECT_CHANGED;
}

static void emit_to(struct scheduler *scheduler, const struct member *member, enum effect_type type,
                    enum stop_mode mode)
{
    const struct job *job = job_of(member->allocation);
    ARRAY_PUSH(
        &scheduler->effects,
        (struct effect){type, {job->id, job->attempt, member->rank}, member->grant.machine, mode});
}

static void set_text(char **text, char *value)
{
    free(*text);
    *text = value;
}

/* Once a member has ended of itself the job is finishing, and newcomers would find nobody. */
static int64_t members_missing(const struct job *job)
{
    const struct allocation *allocation = &job->allocation;
    int64_t missing = allocation->most - allocation->planned_count;
    if (!missing || job->state == JOB_STOPPING || job->is_finishing ||
        (job->guest.role && job->state == JOB_RUNNING))
        return 0;
    int64_t ranks_left = REQUEST_MAX_MEMBERS - (int64_t)allocation->holds.count -
                         (job->state == JOB_RUNNING ? (int64_t)allocation->members.count : 0);
    return missing < ranks_left ? missing : ranks_left;
}

static void file_in_line(struct scheduler *scheduler, struct job *job)
{
    struct allocation *allocation = &job->allocation;
    bool returns = job->state == JOB_STOPPING && job->verdict == JOB_WAITING;
    bool is_growth = !returns && (job->state != JOB_WAITING || allocation->holds.count);
    int64_t members = is_growth ? members_missing(job) : allocation->most;
    if (job_is_swapped(job)) {
        is_growth = false;
        returns = allocation_is_going_out(allocation);
        members = !allocation->swap.is_parked && !allocation->holds.count;
    }
    if (job_has_ended(job) || !members || !allocation->consumer || after_holds_back(&job->after) ||
        trip_peer(job)) {
        lines_leave(allocation, scheduler->now_ms);
        return;
    }
    bool is_ready = !returns && job->guest.role != GUEST_WATCHED;
    const struct line *before = allocation->ticket.line;
    struct line_key key = scheduler_line_key(scheduler, job, is_growth);
    lines_join(&scheduler->lines, allocation, &key, members, is_ready, scheduler->now_ms);
    if (!is_ready || allocation->ticket.line == before)
        return;
    scheduler->has_new_heads = true;
    /* One that has lost its held room is protected from those behind it in this very round. */
    for (size_t group = 0; !is_growth && group < scheduler->governance->groups.count; group++) {
        struct board *board = &scheduler->boards[group];
        board_tenant(board, accounts_of(&board->accounts, key.consumer))->front_in = 0;
    }
}

void transition_file(struct scheduler *scheduler, struct job *job)
{
    struct ticket *ticket = &job->allocation.ticket;
    /* A job that has once started has met its wait limit. */
    bool is_limited = job->state == JOB_WAITING && job->request.wait_limit_ms != REQUEST_UNSET &&
                      !job->attempt && !trip_peer(job);
    ticket->deadline_ms =
        is_limited ? job->submitted_at_ms + job->request.wait_limit_ms : INT64_MAX;
    if (ticket->deadline_ms < scheduler->next_deadline_ms)
        scheduler->next_deadline_ms = ticket->deadline_ms;
    struct list *list = is_limited ? &scheduler->limited : NULL;
    if (job->state == JOB_RUNNING && job->request.idle_limit_ms != REQUEST_UNSET)
        list = &scheduler->idling;
    if (job->allocation.swap.husks.count)
        list = &scheduler->swapped;
    if (list != job->watched_in) {
        list_remove(&job->watch_link);
        if ((job->watched_in = list))
            list_append(list, &job->watch_link);
    }
    file_in_line(scheduler, job);
}

void transition_set_end(struct job *job, int64_t from_ms)
{
    struct allocation *allocation = &job->allocation;
    int64_t limit_ms = job->request.time_limit_ms;
    int64_t estimate_ms = request_spec(&job->request)->workload.estimated_ms;
    bool is_out = allocation->swap.husks.count; /* and then its time stands still */
    from_ms += allocation->swap.away_ms;
    allocation->ends_at_ms = limit_ms == REQUEST_UNSET || is_out ? INT64_MAX : from_ms + limit_ms;
    allocation->expected_at_ms = estimate_ms && !is_out ? from_ms + estimate_ms : INT64_MAX;
}

void transition_hold(struct scheduler *scheduler, struct job *job, struct board *board,
                     struct choice *choice)
{
    struct allocation *allocation = &job->allocation;
    if (job->state == JOB_WAITING && !allocation->holds.count) {
        if (allocation->board) /* it has lost a hold in this cycle, and may be in a lineup */
            suspects_forget(allocation->board);
        board_remove(allocation);
        board_add(board, allocation);
        board_note_newest(allocation, scheduler->now_ms);
        transition_set_end(job, scheduler->now_ms);
        set_text(&job->held_group,
                 text_copy(scheduler->governance->groups.items[board->accounts.group].name));
    }
    for (size_t i = 0; i < choice->count; i++)
        allocation_hold(allocation, choice->grants[i]);
    choice->count = 0;
    choice_free(choice);
    allocation->held_at_ms = scheduler->now_ms;
    allocation->held_as = ++scheduler->moves;
    if (list_is_empty(&allocation->hold_link))
        list_append(&scheduler->holding, &allocation->hold_link);
    job->has_unsaved_holds = true;
    transition_file(scheduler, job);
}

static void drop_holds(struct allocation *allocation)
{
    while (allocation->holds.count)
        allocation_unhold(allocation->holds.items[allocation->holds.count - 1]);
}

void transition_unhold(struct scheduler *scheduler, struct job *job, struct member *hold)
{
    if (hold)
        allocation_unhold(hold);
    else
        drop_holds(&job->allocation);
    job->has_unsaved_holds = true;
    transition_file(scheduler, job);
}

void transition_start(struct scheduler *scheduler, struct job *job)
{
    struct allocation *allocation = &job->allocation;
    int64_t now_ms = scheduler->now_ms;
    bool is_first = job->state == JOB_WAITING;
    if (job_is_swapped(job)) {
        swap_in(scheduler, job);
        return;
    }
    size_t count = allocation_start(allocation, is_first ? (size_t)allocation->least : 1, now_ms);
    if (!count)
        return;
    if (is_first) {
        job->state = JOB_RUNNING;
        job->attempt++;
        job->was_lost = false;
        job->started_at_ms = job->idle_since_ms = allocation->stake.since_ms = now_ms;
        allocation->grace_ms = allocation->stake.account->terms.grace_ms;
        transition_set_end(job, now_ms);
        set_text(&job->reason, NULL);
        set_text(&job->group, job->held_group);
        job->held_group = NULL;
        board_note_newest(allocation, now_ms);
    }
    transition_file(scheduler, job);
    transition_emit(scheduler, EFFECT_CHANGED, job);
    for (size_t rank = allocation->members.count - count; rank < allocation->members.count; rank++)
        emit_to(scheduler, allocation->members.items[rank], EFFECT_LAUNCH, STOP_SIGNAL);
}

static void leave_board(struct allocation *allocation)
{
    drop_holds(allocation);
    list_remove(&allocation->hold_link);
    board_remove(allocation);
    allocation->stake.since_ms = INT64_MAX;
}

void transition_end(struct scheduler *scheduler, struct job *job, enum job_state state,
                    char *reason, int64_t now_ms)
{
    assert(state >= JOB_DONE);
    leave_board(&job->allocation);
    job->state = state;
    job->ended_at_ms = now_ms;
    set_text(&job->reason, reason);
    buffer_free(&job->environment);
    after_note_end(scheduler, job);
    retention_note_end(scheduler, job);
    scheduler->era++;
    transition_file(scheduler, job);
    transition_emit(scheduler, EFFECT_CHANGED, job);
}

void transition_mark_leaving(struct scheduler *scheduler, struct member *member)
{
    if (!member->grant.lot || member->is_stuck || !list_is_empty(&member->link))
        return;
    const struct allocation *allocation = member->allocation;
    member_enter(member, TENSE_PLANNED, false);
    member->leaving_since_ms = scheduler->now_ms;
    member->leaving_as = ++scheduler->moves;
    list_append(&allocation->board->leaving, &member->link);
    pool_reopen(allocation->board->pool, member->grant.lot);
}

void transition_stop(struct scheduler *scheduler, struct job *job, enum job_state verdict,
                     char *reason, enum stop_mode mode)
{
    assert(job_is_active(job));
    /* Nobody is waiting for one that is parked. */
    if (job->state == JOB_RUNNING && verdict == JOB_WAITING && job->allocation.swap.is_parked)
        verdict = JOB_FAILED;
    if (job->state == JOB_RUNNING || job->verdict == JOB_WAITING) {
        job->state = JOB_STOPPING;
        job->verdict = verdict;
        set_text(&job->reason, reason);
        drop_holds(&job->allocation);
        ARRAY_EACH (member, &job->allocation.members)
            transition_mark_leaving(scheduler, *member);
        transition_file(scheduler, job);
        transition_emit(scheduler, EFFECT_CHANGED, job);
    } else {
        free(reason);
    }
    ARRAY_EACH (member, &job->allocation.members) {
        if (!(*member)->ended)
            emit_to(scheduler, *member, EFFECT_STOP, mode);
    }
}

static void release_shed(struct scheduler *scheduler, struct member *member)
{
    member_release(member, scheduler->now_ms);
    transition_emit(scheduler, EFFECT_CHANGED, job_of(member->allocation));
    emit_to(scheduler, member, EFFECT_FORGET, STOP_SIGNAL);
}

static void shed(struct scheduler *scheduler, struct member *member, char *reason)
{
    struct job *job = job_of(member->allocation);
    member->is_shed = true;
    job->shrinks++;
    set_text(&job->setback, text_format("rank %" PRId64 " %s", member->rank, reason));
    free(reason);
    transition_mark_leaving(scheduler, member);
    transition_file(scheduler, job);
    transition_emit(scheduler, EFFECT_CHANGED, job);
    if (member->ended)
        release_shed(scheduler, member);
    else
        emit_to(scheduler, member, EFFECT_STOP, STOP_SIGNAL);
}

static char *describe_eviction(const struct job *beneficiary, enum ruling ruling)
{
    static const char *const grounds[] = {
        [RULING_SHARE] = "was above its share",
        [RULING_PRIORITY] = "was above its share, and has the lower priority",
        [RULING_OWN] = "was borrowing what that one owns",
        [RULING_COMPANION] = "held cpu or mem that an owner needs",
        [RULING_IN_THE_WAY] = "was borrowing on a host that an owner needs",
    };
    if (!beneficiary)
        return text_copy("was evicted, since its consumer was over a cap, or was using capacity "
                         "that another keeps");
    if (ruling == RULING_MOVE)
        return text_format("was moved, to free a place that job %" PRId64 " needs",
                           beneficiary->id);
    if (ruling == RULING_REQUEST_PRIORITY)
        return text_format("was evicted by job %" PRId64 ", which has a higher priority",
                           beneficiary->id);
    if (ruling == RULING_OVERTOOK || ruling == RULING_RESERVATION)
        return text_format("was evicted by job %" PRId64 " of %s, in whose reservation it had "
                           "started",
                           beneficiary->id, job_consumer(beneficiary));
    return text_format("was evicted by job %" PRId64 " of %s, since its own consumer %s",
                       beneficiary->id, job_consumer(beneficiary), grounds[ruling]);
}

static void evict_whole(struct scheduler *scheduler, struct job *job, char *reason)
{
    job->evictions++;
    set_text(&job->setback, text_format("attempt %" PRId64 " %s", job->attempt, reason));
    transition_stop(scheduler, job, job->request.requeue ? JOB_WAITING : JOB_FAILED, reason,
                    STOP_SIGNAL);
}

void transition_evict(struct scheduler *scheduler, struct job *job, struct member *only,
                      const struct job *beneficiary, struct choice *claim, enum ruling ruling)
{
    turn_note_loss(&job->allocation, scheduler->now_ms);
    if (only ? only->rank == MEMBER_NO_RANK : job->state == JOB_WAITING) {
        transition_unhold(scheduler, job, only);
        return;
    }
    char *reason = describe_eviction(beneficiary, ruling);
    job->evicted_by = beneficiary ? beneficiary->id : 0;
    if (only)
        shed(scheduler, only, reason);
    else if (!swap_out(scheduler, job, claim, false))
        evict_whole(scheduler, job, reason);
    else
        set_text(&job->setback, reason);
}

static char *reason_from(const struct member *member, const char *detail)
{
    return member->allocation->most > 1 ? text_format("rank %" PRId64 " %s", member->rank, detail)
                                        : text_copy(detail);
}

void transition_lose(struct scheduler *scheduler, struct member *member, const char *detail)
{
    struct job *job = job_of(member->allocation);
    scheduler->era++;
    if (allocation_can_shed(member->allocation, member)) {
        shed(scheduler, member, text_copy(detail));
        return;
    }
    job->was_lost = true;
    transition_stop(scheduler, job, job->request.requeue ? JOB_WAITING : JOB_FAILED,
                    reason_from(member, detail), STOP_SIGNAL);
}

void transition_displace(struct scheduler *scheduler, struct member *member, const char *detail)
{
    struct job *job = job_of(member->allocation);
    scheduler->era++;
    job->evicted_by = 0;
    if (allocation_can_shed(member->allocation, member))
        shed(scheduler, member, text_copy(detail));
    else
        evict_whole(scheduler, job, reason_from(member, detail));
}

static void finish_attempt(struct scheduler *scheduler, struct job *job, int64_t ended_at_ms)
{
    struct allocation *allocation = &job->allocation;
    ARRAY_EACH (member, &allocation->members)
        member_release(*member, scheduler->now_ms);
    allocation_forget_swaps(allocation, scheduler->now_ms);
    if (job->state == JOB_RUNNING) {
        job->exit_code = 0;
        transition_end(scheduler, job, JOB_DONE, text_copy(job->reason), ended_at_ms);
    } else if (job->verdict != JOB_WAITING) {
        transition_end(scheduler, job, job->verdict, text_copy(job->reason), ended_at_ms);
    } else {
        attempts_add(&job->requeued,
                     (struct past_attempt){job->attempt, job->started_at_ms, ended_at_ms,
                                           text_copy(job->reason)},
                     &allocation->members);
        leave_board(allocation);
        job->state = JOB_WAITING;
        job->exit_code = JOB_NO_EXIT_CODE;
        job->is_finishing = false;
        allocation->ticket.since_ms = scheduler->now_ms;
        allocation->ticket.has_headed = false;
        transition_file(scheduler, job);
        transition_emit(scheduler, EFFECT_CHANGED, job);
    }
    ARRAY_EACH (member, &allocation->members) {
        if (!(*member)->is_shed)
            emit_to(scheduler, *member, EFFECT_FORGET, STOP_SIGNAL);
    }
}

/* The first member to fail decides how the attempt ends. */
static void judge(struct scheduler *scheduler, struct member *member,
                  const struct member_report *report)
{
    struct job *job = job_of(member->allocation);
    if (report->fate == MEMBER_LOST) {
        transition_lose(scheduler, member, report->detail);
    } else if (report->fate != MEMBER_EXITED || report->exit_code != 0) {
        job->exit_code = report->exit_code;
        scheduler->era++;
        transition_stop(scheduler, job, JOB_FAILED, reason_from(member, report->detail),
                        STOP_SIGNAL);
    } else {
        if (report->output_lost)
            set_text(&job->reason, reason_from(member, report->detail));
        job->is_finishing = true;
        if (job->allocation.holds.count)
            transition_unhold(scheduler, job, NULL);
        transition_file(scheduler, job);
    }
}

void transition_member_ended(struct scheduler *scheduler, const struct member_report *report)
{
    struct member *member = scheduler_live_member(scheduler, report->id);
    struct job *job = job_of(member->allocation);
    member->ended = true;
    job->allocation.ended_count++;
    member->is_shed |=
        job->guest.role && job->allocation.ended_count < job->allocation.members.count;
    if (member->grant.machine->drains.count) /* it may have been the last there */
        fleet_stir(&scheduler->fleet, member->grant.machine);
    if (member->is_shed)
        release_shed(scheduler, member);
    else if (job->state == JOB_RUNNING)
        judge(scheduler, member, report);
    else if (job->verdict == JOB_CANCELLED && report->fate != MEMBER_LOST && job->exit_code <= 0)
        job->exit_code = report->exit_code;
    int64_t now_ms = scheduler->now_ms;
    bool plausible = report->ended_at_ms >= job->started_at_ms && report->ended_at_ms <= now_ms;
    int64_t ended_at_ms = plausible ? report->ended_at_ms : now_ms;
    job->last_end_ms = ended_at_ms > job->last_end_ms ? ended_at_ms : job->last_end_ms;
    if (job->allocation.ended_count == job->allocation.members.count)
        finish_attempt(scheduler, job, job->last_end_ms);
}
