/* Idle room is chosen by the scheduler itself, as it would be for the job. Anything else depends on
 * the entitlements with the job's demand in them, so it is played out on a copy. */
#include "schedule/plan.h"

#include <inttypes.h>

#include "base/text.h"
#include "schedule/ask.h"
#include "schedule/remedy.h"
#include "schedule/reservation.h"

static bool choose_idle(struct scheduler *scheduler, struct job *job, struct choice *choice)
{
    struct line line = line_of(scheduler_line_key(scheduler, job, false));
    ARRAY_EACH (prospect, &line.key.shape->prospects) {
        struct ask ask;
        ask_make_for(&ask, scheduler, &line, prospect, &job->allocation);
        if (!ask_obstacle(&ask, &ask.stake.size).kind && reservation_admits(&ask) &&
            ask_choose_idle(&ask, choice))
            return true;
    }
    return false;
}

static void put_verdict(struct msgpack_open map, const char *outcome, const char *group,
                        const char *reason)
{
    msgpack_put_bool(msgpack_field(map, "fits"), group);
    msgpack_put_text(msgpack_field(map, "outcome"), outcome);
    msgpack_put_text(msgpack_field(map, "reason"), reason);
    msgpack_put_text(msgpack_field(map, "group"), group);
}

static void put_choice(const struct scheduler *scheduler, const struct job *job,
                       struct choice *choice, struct msgpack_open map)
{
    const struct arrangement *arrangement = &choice->arrangement;
    struct buffer reason = {0};
    buffer_append_text(&reason, "it would start now");
    if (choice->count > 1 && arrangement->reach < REACH_ANYWHERE)
        buffer_printf(&reason, ", within one %s", reach_name(arrangement->reach));
    if (job->allocation.most > (int64_t)choice->count)
        buffer_append_text(&reason, ", and then grow as far as there is room");
    if (job->request.after)
        buffer_append_text(&reason, ", if the jobs that it comes after were done");
    if (job->request.array)
        buffer_append_text(&reason, "; this is for the first job of its array");
    put_verdict(map, "starts", scheduler->governance->groups.items[choice->grants->lot->group].name,
                buffer_text(&reason));
    buffer_free(&reason);
    /* Each is bound as it would be at its start, beside those before it. */
    struct msgpack_open members = msgpack_begin_array(msgpack_field(map, "members"));
    for (size_t rank = 0; rank < choice->count; rank++) {
        grant_bind(&choice->grants[rank]);
        grant_enter(&choice->grants[rank], TENSE_PRESENT, true);
        allocation_describe_grant(&choice->grants[rank], (int64_t)rank, msgpack_item(members));
    }
    for (size_t rank = 0; rank < choice->count; rank++)
        grant_enter(&choice->grants[rank], TENSE_PRESENT, false);
}

static void put_victims(const struct scheduler *copy, int64_t id, struct msgpack_open map)
{
    struct msgpack_open victims = msgpack_begin_array(msgpack_field(map, "evicts"));
    ARRAY_EACH (job, &copy->jobs) {
        char *text = (*job)->evicted_by == id ? text_format("%" PRId64, (*job)->id) : NULL;
        if (text)
            msgpack_put_text(msgpack_item(victims), text);
        free(text);
    }
}

/* Returns whether it would get room. */
static bool play_out(const struct scheduler *scheduler, const struct job *original,
                     struct msgpack_open map)
{
    struct ontology *ontology = ontology_clone(scheduler->fleet.ontology);
    struct scheduler copy;
    struct buffer reason = {0};
    struct error error;
    struct job *job = job_create();
    request_copy_terms(&job->request, &original->request);
    job->user = text_copy(original->user);
    scheduler_copy(&copy, scheduler, ontology);
    bool is_taken = scheduler_submit(&copy, job, scheduler->now_ms, &error);
    if (is_taken) {
        scheduler_cycle(&copy, scheduler->now_ms);
        scheduler_explain(&copy, job, &reason);
    }
    const struct allocation *allocation = &job->allocation;
    const member_array *lists[] = {&allocation->members, &allocation->holds};
    const char *group = job_is_active(job)        ? job->group
                        : allocation->holds.count ? job->held_group
                                                  : NULL;
    put_verdict(map,
                group                ? "takes"
                : job_has_ended(job) ? "refused"
                                     : "waits",
                group,
                !is_taken     ? error.message
                : reason.size ? buffer_text(&reason)
                              : "it would start now");
    struct msgpack_open members = msgpack_begin_array(msgpack_field(map, "members"));
    for (size_t list = 0, rank = 0; list < COUNT_OF(lists); list++) {
        ARRAY_EACH (member, lists[list])
            allocation_describe_grant(&(*member)->grant, (int64_t)rank++, msgpack_item(members));
    }
    put_victims(&copy, is_taken ? job->id : -1, map);
    bool has_room = group;
    if (!is_taken)
        job_destroy(job);
    buffer_free(&reason);
    scheduler_free(&copy);
    ontology_destroy(ontology);
    return has_room;
}

bool plan_describe(struct scheduler *scheduler, struct job *job, int64_t now_ms, struct buffer *out,
                   struct error *error)
{
    if (!scheduler_check(scheduler, job, now_ms, error))
        return false;
    struct msgpack_open map = msgpack_begin_map(out);
    struct choice choice = {0};
    struct buffer reason = {0};
    struct error refusal;
    enum horizon horizon = HORIZON_NOW;
    bool is_allowed = scheduler_allow(scheduler, job, &refusal), explains = true;
    job->id = scheduler_last_id(scheduler) + 1;
    job->allocation.ticket.since_ms = now_ms;
    scheduler_profile(scheduler, job);
    if (!is_allowed || ((scheduler->knows_all_hosts || !scheduler->fleet.machines.count) &&
                        scheduler_is_hopeless(scheduler, job, &reason))) {
        put_verdict(map, "refused", NULL, is_allowed ? buffer_text(&reason) : refusal.message);
        msgpack_begin_array(msgpack_field(map, "members"));
        horizon = HORIZON_EVER;
    } else if (choose_idle(scheduler, job, &choice)) {
        put_choice(scheduler, job, &choice, map);
    } else {
        explains = !play_out(scheduler, job, map);
    }
    if (explains)
        plan_put_reasons(scheduler, job, horizon, &choice, map);
    choice_free(&choice);
    buffer_free(&reason);
    return true;
}
