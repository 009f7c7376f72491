#include "broker/serving.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "broker/casting.h"
#include "broker/replicas.h"
#include "broker/servers.h"
#include "broker/sizing.h"
#include "broker/step.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "os/log.h"
#include "schedule/drains.h"
#include "schedule/swap.h"

enum {
    GATHERING_MS = 2,
    DOWN_MS = 60000, /* after which one that has been ready is given up */
    MOST_AT_ONCE = 256,
    FAILURES_BEFORE_REFUSING = 3,
};

/* Takes over the phrase. */
static void fail(struct deployment *deployment, const struct server *server, char *phrase)
{
    struct serving *serving = deployment->serving;
    bool is_current = server->standing.revision == serving_acting(deployment)->revision;
    log_warning("service %s: an instance of revision %" PRId64 " %s", deployment->name,
                server->standing.revision, phrase);
    rollout_note_failure(is_current ? &serving->backoff : &serving->fallback_backoff,
                         server->ordered_at_ms, clock_steady_ms());
    if (!is_current) {
        free(phrase);
        return;
    }
    free(serving->failure);
    serving->failure = phrase;
    serving->failed_job = server->job;
}

static void stop(struct deployment *deployment, struct server *server, enum stop_mode mode)
{
    server->was_stopped = true;
    scheduler_cancel(&deployment->broker->scheduler, serving_job(deployment, server), mode,
                     clock_wall_ms());
}

static void give_up(struct deployment *deployment, struct server *server, const char *what,
                    int64_t ms)
{
    struct buffer phrase = {0};
    buffer_append_text(&phrase, what);
    units_format_duration(&phrase, ms);
    fail(deployment, server, buffer_take(&phrase));
    stop(deployment, server, STOP_SIGNAL);
}

static enum rollout_phase phase_of(const struct server *server, const struct job *job)
{
    if (server->was_stopped || (job->state == JOB_STOPPING && job->verdict != JOB_WAITING))
        return ROLLOUT_STOPPING;
    if (job->state != JOB_RUNNING || job_is_swapped(job))
        return job->allocation.holds.count ? ROLLOUT_STARTING : ROLLOUT_WAITING;
    return server->is_healthy ? ROLLOUT_READY : ROLLOUT_STARTING;
}

static bool must_move(const struct server *server, const struct job *job)
{
    bool must = false;
    for (size_t i = 0; job->state == JOB_RUNNING && i < job->allocation.members.count; i++) {
        const struct grant *grant = &job->allocation.members.items[i]->grant;
        must |= drains_await(grant) || (!grant->machine->up && !server->is_healthy);
    }
    return must;
}

static void note_ready(struct deployment *deployment, struct server *server, const struct job *job,
                       int64_t now_ms)
{
    struct edition *edition = services_edition(deployment, server->standing.revision);
    const char *host = job_host_of(job, job->attempt, 0);
    if (!server->has_been_ready && server->ordered_at_ms)
        deployment->serving->sample.start_ms = now_ms - server->ordered_at_ms;
    if (!server->has_been_ready && edition == deployment->edition)
        deployment->serving->has_made_way = false;
    server->has_been_ready = server->standing.was_ready = true;
    bool is_proven = now_ms - server->standing.since_ms >= ROLLOUT_PROVEN_MS;
    if (is_proven && edition == serving_acting(deployment) &&
        now_ms - deployment->serving->backoff.until_ms >= ROLLOUT_PROVEN_MS)
        deployment->serving->backoff = (struct rollout_backoff){0};
    if (!edition || (edition->has_served && edition->is_proven >= is_proven))
        return;
    edition->has_served = true;
    edition->is_proven = is_proven;
    free(deployment->last_host);
    deployment->last_host = text_copy(host);
    services_save(deployment);
}

static void follow_job(struct deployment *deployment, struct server *server, const struct job *job,
                       int64_t now_ms)
{
    if (server->attempt != job->attempt) {
        *server =
            (struct server){job->id, job->attempt, server->attempt ? now_ms : server->ordered_at_ms,
                            server->standing, .was_stopped = server->was_stopped};
        server->standing.since_ms = now_ms;
        server->standing.was_ready = false;
    }
    enum rollout_phase phase = phase_of(server, job);
    if (phase != server->standing.phase || server->standing.is_asleep)
        server->standing.since_ms = now_ms;
    if (phase != server->standing.phase)
        deployment->serving->calm_since_ms = now_ms;
    if (phase == ROLLOUT_WAITING) /* which is no part of the time that a start takes */
        server->ordered_at_ms = now_ms;
    if (job_is_swapped(job))
        server->has_been_ready = server->standing.was_ready = false;
    server->standing.is_asleep = job->allocation.swap.is_parked;
    server->standing.phase = phase;
    server->standing.must_move = must_move(server, job);
    if (phase == ROLLOUT_READY)
        note_ready(deployment, server, job, now_ms);
}

static void note_end(struct deployment *deployment, const struct server *server,
                     const struct job *job)
{
    deployment->serving->calm_since_ms = clock_steady_ms();
    if (!job || server->was_stopped || job->state == JOB_CANCELLED || job->was_lost ||
        job->evictions > (int64_t)job->requeued.all.count)
        return;
    fail(deployment, server,
         text_format("%s%.500s", job->state == JOB_REFUSED ? "was refused: " : "",
                     job->reason ? job->reason : "exited with status 0"));
}

static void follow_jobs(struct deployment *deployment, int64_t now_ms)
{
    struct serving *serving = deployment->serving;
    size_t kept = 0;
    ARRAY_EACH (server, &serving->servers) {
        const struct job *job = serving_job(deployment, server);
        if (!job || job_has_ended(job)) {
            note_end(deployment, server, job);
            continue;
        }
        follow_job(deployment, server, job, now_ms);
        serving->servers.items[kept++] = *server;
    }
    serving->servers.count = kept;
}

static void signal_members(struct broker *broker, const struct job *job, enum stop_mode mode)
{
    ARRAY_EACH (member, &job->allocation.members) {
        if (!(*member)->ended)
            step_give_order(broker, &(struct effect){EFFECT_STOP,
                                                     {job->id, job->attempt, (*member)->rank},
                                                     (*member)->grant.machine,
                                                     mode});
    }
}

/* Its requests and its own shutdown share the one grace. */
static void see_out(struct deployment *deployment, struct server *server, int64_t now_ms)
{
    const struct job *job = serving_job(deployment, server);
    if (server->swap_at_ms && (server->is_drained || now_ms >= server->swap_at_ms)) {
        server->swap_at_ms = 0;
        if (job_is_swapped(job)) {
            struct effect order = swap_order(job);
            step_give_order(deployment->broker, &order);
        }
    }
    if (job->state != JOB_STOPPING || !server->kill_at_ms)
        return;
    if (now_ms >= server->kill_at_ms)
        signal_members(deployment->broker, job, STOP_KILL);
    else if (server->is_owed_signal && server->is_drained)
        signal_members(deployment->broker, job, STOP_SIGNAL);
    server->is_owed_signal &= !server->is_drained;
}

static void judge(struct deployment *deployment, struct server *server, int64_t now_ms)
{
    const struct http_terms *terms = &deployment->edition->terms.http;
    const struct job *job = serving_job(deployment, server);
    const struct rollout_server *standing = &server->standing;
    int64_t limit_ms = server->has_been_ready ? DOWN_MS : terms->ready_ms;
    if (standing->phase == ROLLOUT_STARTING && job->state == JOB_RUNNING && !standing->is_leaving &&
        now_ms - standing->since_ms >= limit_ms)
        give_up(deployment, server,
                server->has_been_ready ? "failed its health checks for " : "was not ready within ",
                limit_ms);
    /* One that is swapped out can return only to its own GPUs, and a new one may have any. */
    if (standing->phase == ROLLOUT_WAITING && !standing->is_asleep &&
        now_ms - standing->since_ms >= ROLLOUT_PATIENCE_MS &&
        swap_could_start_afresh(&deployment->broker->scheduler, job))
        stop(deployment, server, STOP_SIGNAL);
}

/* Puts a server that is not needed to sleep, if it could be of use again. */
static bool lull(struct deployment *deployment, const struct server *server)
{
    const struct rollout_server *standing = &server->standing;
    struct job *job = serving_job(deployment, server);
    int64_t others = 0;
    ARRAY_EACH (other, &deployment->serving->servers)
        others += other != server && other->standing.phase != ROLLOUT_STOPPING &&
                  (!other->standing.is_leaving || (other < server && other->standing.is_asleep));
    return !deployment->is_removed && standing->revision == serving_acting(deployment)->revision &&
           !standing->must_move && others < deployment->edition->terms.most_replicas &&
           (standing->phase == ROLLOUT_READY || job_is_swapped(job)) &&
           swap_park(&deployment->broker->scheduler, job, clock_wall_ms());
}

static void steer(struct deployment *deployment, struct server *server, int64_t now_ms)
{
    struct job *job = serving_job(deployment, server);
    if (server->standing.is_asleep && !server->standing.is_leaving)
        swap_wake(&deployment->broker->scheduler, job, clock_wall_ms());
    bool is_going =
        server->standing.is_leaving || job->state == JOB_STOPPING || job_is_swapped(job);
    if (is_going && !server->left_at_ms) {
        server->left_at_ms = now_ms;
        server->left_in = casting_next_version(deployment->broker);
        server->is_drained = false;
    } else if (!is_going) {
        server->left_at_ms = 0;
    }
    bool is_late = now_ms - server->left_at_ms >= deployment->edition->terms.http.drain_ms;
    if (!server->standing.is_leaving || server->standing.phase == ROLLOUT_STOPPING ||
        (job_is_active(job) && !server->is_drained && !is_late))
        return;
    if (server->standing.phase == ROLLOUT_READY &&
        server->standing.revision == serving_acting(deployment)->revision) /* it has ended well */
        deployment->serving->backoff = (struct rollout_backoff){0};
    if (!lull(deployment, server))
        stop(deployment, server, STOP_SIGNAL);
}

static void start(struct deployment *deployment, struct edition *edition,
                  struct rollout_starts starts, int64_t now_ms)
{
    for (int64_t i = 0; i < starts.firm + starts.loose && i < MOST_AT_ONCE; i++) {
        struct error error;
        bool is_firm = i < starts.firm || !edition->request.preemptible;
        struct server server = {
            .ordered_at_ms = now_ms,
            .standing = {edition->revision, .since_ms = now_ms, .is_firm = is_firm}};
        if (!(server.job = servers_submit(deployment, edition, is_firm, &error))) {
            fail(deployment, &server, text_format("could not be submitted: %s", error.message));
            return;
        }
        ARRAY_PUSH(&deployment->serving->servers, server);
        deployment->serving->calm_since_ms = now_ms;
    }
}

static void stop_waiting(struct deployment *deployment)
{
    ARRAY_EACH (server, &deployment->serving->servers) {
        if (server->standing.phase != ROLLOUT_WAITING)
            continue;
        fail(deployment, server, text_copy("found no room, even with the old ones gone"));
        stop(deployment, server, STOP_SIGNAL);
    }
}

static void roll(struct deployment *deployment, int64_t now_ms)
{
    struct serving *serving = deployment->serving;
    struct edition *current = serving_acting(deployment), *fallback = serving_fallback(deployment);
    if (current == fallback || current->is_proven)
        fallback = NULL;
    size_t count = serving->servers.count;
    struct rollout_server *standings = memory_zeroed(count + 1, sizeof(*standings));
    for (size_t i = 0; i < count; i++)
        standings[i] = serving->servers.items[i].standing;
    struct rollout_plan plan =
        rollout_plan(&(struct rollout_terms){deployment->is_removed ? 0 : serving->decision.wanted,
                                             deployment->edition->terms.least_replicas,
                                             current->revision, fallback ? fallback->revision : 0,
                                             serving->backoff, serving->fallback_backoff,
                                             serving->calm_since_ms, now_ms, serving->has_made_way},
                     standings, count);
    for (size_t i = 0; i < count; i++)
        serving->servers.items[i].standing = standings[i];
    free(standings);
    serving->has_made_way |= plan.makes_way;
    if (plan.has_no_room)
        stop_waiting(deployment);
    if (fallback)
        start(deployment, fallback, plan.fallback, now_ms);
    if (!edition_lacks_model(current))
        start(deployment, current, plan.current, now_ms);
}

static bool should_refuse(const struct deployment *deployment, int64_t now_ms)
{
    const struct serving *serving = deployment->serving;
    bool is_any_coming = false;
    ARRAY_EACH (server, &serving->servers)
        is_any_coming |= !server->left_at_ms && server->standing.phase != ROLLOUT_STOPPING;
    return deployment->is_removed || !deployment->edition->terms.most_replicas ||
           (!is_any_coming && serving->backoff.failures >= FAILURES_BEFORE_REFUSING &&
            now_ms < serving->backoff.until_ms);
}

static void review(void *context)
{
    struct deployment *deployment = context;
    struct broker *broker = deployment->broker;
    struct serving *serving = deployment->serving;
    int64_t now_ms = clock_steady_ms();
    serving->is_hurried = false;
    bool is_informed = casting_testify(deployment);
    servers_follow_model(deployment);
    follow_jobs(deployment, now_ms);
    ARRAY_EACH (server, &serving->servers) {
        if (is_informed)
            judge(deployment, server, now_ms);
        else
            server->standing.since_ms = now_ms;
    }
    if (is_informed)
        sizing_decide(deployment, now_ms);
    if (is_informed || !serving->servers.count || deployment->is_removed)
        roll(deployment, now_ms);
    ARRAY_EACH (server, &serving->servers) {
        steer(deployment, server, now_ms);
        see_out(deployment, server, now_ms);
    }
    serving->is_refusing = should_refuse(deployment, now_ms);
    int64_t rest_ms = serving->decided_at_ms + SCALER_PERIOD_MS - now_ms;
    ticker_once(serving->ticker, rest_ms > 0 ? rest_ms : SCALER_PERIOD_MS);
    if (deployment->is_removed && !serving->servers.count)
        services_forget(deployment);
    replicas_take_effects(broker);
    casting_refresh(broker);
}

void serving_inform(struct deployment *deployment)
{
    struct serving *serving = deployment->serving;
    if (!serving || serving->is_hurried)
        return;
    serving->is_hurried = true;
    ticker_once(serving->ticker, GATHERING_MS);
}

void serving_turn_to(struct deployment *deployment, const struct edition *next)
{
    struct serving *serving = deployment->serving;
    const struct edition *last = deployment->edition;
    if (last != next && last->has_served && (last->is_proven || !serving->backoff.failures))
        deployment->previous = last->revision;
    if (next && next->revision == deployment->previous)
        deployment->previous = 0;
    serving->backoff = serving->fallback_backoff = (struct rollout_backoff){0};
    serving->calm_since_ms = clock_steady_ms();
    serving->has_made_way = false;
    serving->sample.is_called_for = true;
}

bool serving_runs(const struct deployment *deployment, const struct edition *edition)
{
    bool runs = false;
    ARRAY_EACH (server, &deployment->serving->servers)
        runs |= server->standing.revision == edition->revision;
    return runs;
}

/* A gang that has lost a member has no requests to finish. */
bool serving_holds_back(struct broker *broker, const struct effect *effect)
{
    bool is_swap = effect->type == EFFECT_SWAP;
    const struct job *job =
        (is_swap || (effect->type == EFFECT_STOP && effect->mode == STOP_SIGNAL)) &&
                scheduler_live_member(&broker->scheduler, effect->member)
            ? scheduler_find(&broker->scheduler, effect->member.job)
            : NULL;
    struct deployment *deployment = job ? services_owner_of(broker, job) : NULL;
    if (!deployment || !deployment->serving || job->was_lost || job->allocation.ended_count ||
        (is_swap && !allocation_is_going_out(&job->allocation)))
        return false;
    ARRAY_EACH (server, &deployment->serving->servers) {
        if (server->job != job->id || server->attempt != job->attempt || server->was_stopped)
            continue;
        int64_t *until_ms = is_swap ? &server->swap_at_ms : &server->kill_at_ms;
        if (!*until_ms)
            *until_ms = clock_steady_ms() + job->allocation.grace_ms;
        server->is_owed_signal |= !is_swap;
        serving_inform(deployment);
        return true;
    }
    return false;
}

void serving_watch(struct deployment *deployment)
{
    struct serving *serving = deployment->serving = MEMORY_NEW(struct serving);
    int64_t now_ms = clock_steady_ms(), current = 0, others = 0;
    ARRAY_EACH (id, &deployment->jobs) {
        const struct job *job = scheduler_find(&deployment->broker->scheduler, *id);
        ARRAY_PUSH(
            &serving->servers,
            (struct server){*id, job->attempt,
                            .standing = {job->replica.revision, ROLLOUT_STARTING, now_ms,
                                         .is_firm = !job->request.preemptible, .was_ready = true,
                                         .is_leaving = job->allocation.swap.is_parked}});
        *(job->replica.revision == deployment->edition->revision ? &current : &others) +=
            !job->allocation.swap.is_parked;
    }
    ARRAY_FREE(&deployment->jobs);
    serving->decision = (struct scaler_decision){current > others ? current : others, -1,
                                                 "as it had when the broker started"};
    serving->scaler = scaler_create(serving->decision.wanted, now_ms);
    serving->calm_since_ms = now_ms;
    serving->ticker = ticker_create(deployment->broker->loop, review, deployment);
    serving_inform(deployment);
}

void serving_let_go(struct deployment *deployment)
{
    struct serving *serving = deployment->serving;
    if (!serving)
        return;
    ticker_destroy(serving->ticker);
    scaler_destroy(serving->scaler);
    ARRAY_FREE(&serving->servers);
    free(serving->failure);
    free(serving);
    deployment->serving = NULL;
}
