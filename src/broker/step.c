#include "broker/step.h"

#include <inttypes.h>

#include "base/text.h"
#include "broker/jobs.h"
#include "broker/kubernetes.h"
#include "broker/peer.h"
#include "broker/records.h"
#include "broker/serving.h"
#include "kube/manifest.h"
#include "net/ticker.h"
#include "os/clock.h"
#include "schedule/launch.h"
#include "schedule/repartition.h"

enum {
    /* Over any long time, cycles take one part in so many of it... */
    CYCLE_PARTS = 4,
    CYCLE_CREDIT_US = 1000000,
    /* ...unless that would keep one waiting for longer than this. */
    LONGEST_REST_US = 250000,
};

/* One step's effects, while they wait for its commit. */
struct pending {
    struct journal_waiter waiter;
    struct broker *broker;
    int64_t now_ms;
    ARRAY(struct effect) effects;
};

/* Derived, so that a member that is launched after a restart gets the same as the others did. */
static struct secret secret_of_attempt(const struct broker *broker, const struct job *job)
{
    char *name = text_format("attempt %" PRId64 " of job %" PRId64 " at %" PRId64, job->attempt,
                             job->id, job->submitted_at_ms);
    struct secret secret = secret_derive(&broker->environment_key, slice_of(name));
    free(name);
    return secret;
}

static bool has_pods(const struct job *job)
{
    bool has = false;
    for (size_t i = 0; job->request.image && !has && i < job->allocation.members.count; i++)
        has = job->allocation.members.items[i]->grant.machine->node;
    return has;
}

/* With no agent, it is for a node. Where rank 0 is a pod, the others wait for its address. */
static void launch(struct broker *broker, struct rpc *agent, const struct effect *effect)
{
    if (!scheduler_live_member(&broker->scheduler, effect->member))
        return;
    const struct job *job = scheduler_find(&broker->scheduler, effect->member.job);
    if (job->allocation.swap.turn) /* before it could start; its agent will say so */
        return;
    bool is_led_by_pod = job->allocation.members.items[0]->grant.machine->node;
    char *master = !is_led_by_pod        ? NULL
                   : effect->member.rank ? clusters_address_of(broker->clusters, job, 0)
                                         : text_copy(KUBE_OWN_ADDRESS);
    if (is_led_by_pod && !master)
        return;
    struct buffer environment = {0};
    struct buffer params = {0};
    if (batches_unseal(&broker->batches, job, &broker->environment_key, &environment)) {
        struct secret secret = secret_of_attempt(broker, job);
        launch_encode(job, effect->member.rank,
                      &(struct launch_context){broker->ontology, buffer_slice(&environment),
                                               secret.text,
                                               broker->scheduler.governance->lost_after_ms,
                                               broker->options.config->volume.path, has_pods(job),
                                               master, KUBE_OWN_ADDRESS},
                      &params);
        if (agent)
            rpc_call(agent, "member.launch", buffer_slice(&params), NULL, NULL);
        else
            clusters_order(broker->clusters, effect, buffer_slice(&params));
    } else {
        struct member_report report =
            member_report_end(effect->member, MEMBER_EXITED, MEMBER_EXIT_OURS,
                              "could not be started: cluster.key has changed since it was "
                              "submitted; submit it again");
        int64_t now_ms = clock_wall_ms();
        scheduler_report(&broker->scheduler, effect->machine, &report, now_ms);
        step_run(broker, now_ms);
    }
    buffer_free(&params);
    buffer_free(&environment);
    free(master);
}

/* Returns the method, or NULL for an order that has been overtaken. A later turn has an effect of
 * its own, which waits for its own commit. */
static const char *encode_order(const struct scheduler *scheduler, const struct effect *effect,
                                struct buffer *out)
{
    if (effect->type == EFFECT_REPARTITION)
        return repartition_encode(scheduler, effect, out) ? "gpu.repartition" : NULL;
    if (effect->type == EFFECT_SWAP) {
        const struct member *member = scheduler_live_member(scheduler, effect->member);
        if (!member || member->allocation->swap.turn != effect->turn)
            return NULL;
        launch_encode_turn(job_of(member->allocation), out);
        return "member.swap";
    }
    struct msgpack_open map = member_id_encode(effect->member, out);
    if (effect->type != EFFECT_STOP)
        return "member.forget";
    stop_mode_encode(effect->mode, map);
    return "member.stop";
}

void step_give_order(struct broker *broker, const struct effect *effect)
{
    if (effect->machine->node) {
        const struct job *job = scheduler_find(&broker->scheduler, effect->member.job);
        if (effect->type == EFFECT_LAUNCH && job && !job->guest.role)
            launch(broker, NULL, effect);
        else
            clusters_order(broker->clusters, effect, (struct slice){0});
        return;
    }
    struct rpc *agent = peer_of_agent(broker, effect->machine);
    if (!agent)
        return;
    if (effect->type == EFFECT_LAUNCH) {
        launch(broker, agent, effect);
        return;
    }
    struct buffer params = {0};
    const char *method = encode_order(&broker->scheduler, effect, &params);
    if (method)
        rpc_call(agent, method, buffer_slice(&params), NULL, NULL);
    buffer_free(&params);
}

static void on_committed(struct journal_waiter *waiter, const struct error *error)
{
    struct pending *pending = CONTAINER_OF(waiter, struct pending, waiter);
    struct scheduler *scheduler = &pending->broker->scheduler;
    for (size_t i = 0; !error && i < pending->effects.count; i++) {
        const struct effect *effect = &pending->effects.items[i];
        const struct job *job =
            effect->machine ? NULL : scheduler_find(scheduler, effect->member.job);
        if (effect->machine && !serving_holds_back(pending->broker, effect))
            step_give_order(pending->broker, effect);
        if (job)
            services_note_job(pending->broker, job);
        if (job && effect->type == EFFECT_CHANGED) {
            clusters_note_job(pending->broker->clusters, job);
            jobs_wake(pending->broker, job->id);
        }
    }
    if (!error)
        scheduler->retention.told_until_ms = pending->now_ms;
    ARRAY_FREE(&pending->effects);
    free(pending);
}

static void write_changes(struct pending *pending)
{
    struct broker *broker = pending->broker;
    records_save_hosts(broker->journal, &broker->scheduler);
    ARRAY_EACH (effect, &broker->scheduler.effects) {
        const struct job *job = scheduler_find(&broker->scheduler, effect->member.job);
        if (effect->type == EFFECT_SUBMITTED) {
            records_save_submission(broker->journal, job);
        } else if (effect->type == EFFECT_CHANGED) {
            records_save_outcome(broker->journal, job);
            ledger_follow(broker->ledger, job, pending->now_ms);
        }
        ARRAY_PUSH(&pending->effects, *effect);
    }
    ARRAY_EACH (effect, &broker->scheduler.effects) {
        const struct job *job = scheduler_find(&broker->scheduler, effect->member.job);
        struct batch *batch = job ? batches_find(&broker->batches, job->after.batch_id) : NULL;
        if (batch && batch_is_over(batch, &broker->scheduler))
            records_drop_batch(broker->journal, &broker->batches, batch);
    }
    broker->scheduler.effects.count = 0;
}

static struct pending *begin(struct broker *broker, int64_t now_ms)
{
    struct pending *pending = MEMORY_NEW(struct pending);
    *pending = (struct pending){{on_committed}, broker, now_ms};
    write_changes(pending);
    return pending;
}

static void end(struct pending *pending)
{
    struct broker *broker = pending->broker;
    ledger_end_step(broker->ledger, &broker->scheduler, pending->now_ms);
    journal_seal(broker->journal);
    journal_await(broker->journal, &pending->waiter);
}

/* How long it is until there is time for another cycle; not above zero if there is now. */
static int64_t rest_us(const struct broker *broker)
{
    return broker->cycles_paid_until_us - CYCLE_CREDIT_US - clock_steady_us();
}

static void run_cycle(struct broker *broker, int64_t now_ms)
{
    int64_t began_us = clock_steady_us();
    scheduler_cycle(&broker->scheduler, now_ms);
    int64_t ended_us = clock_steady_us();
    int64_t *until_us = &broker->cycles_paid_until_us;
    *until_us = (*until_us > began_us ? *until_us : began_us) + CYCLE_PARTS * (ended_us - began_us);
    if (*until_us > ended_us + CYCLE_CREDIT_US + LONGEST_REST_US)
        *until_us = ended_us + CYCLE_CREDIT_US + LONGEST_REST_US;
}

static void on_next_turn(void *context)
{
    struct broker *broker = context;
    int64_t left_us = rest_us(broker);
    if (left_us > 0) {
        ticker_once(broker->next_turn, 1 + left_us / 1000);
        return;
    }
    bool owes_cycle = broker->owes_cycle;
    broker->has_cycled = broker->owes_cycle = false;
    if (owes_cycle && broker->available)
        step_run_now(broker, clock_wall_ms());
}

static void plan_next(struct broker *broker, int64_t now_ms)
{
    if (!broker->next_turn)
        broker->next_turn = ticker_create(broker->loop, on_next_turn, broker);
    if (!broker->has_cycled)
        ticker_once(broker->next_turn, 0);
    broker->has_cycled = true;
    broker->owes_cycle = false;
    if (broker->scheduler.wakes_at_ms < broker->next_tick_ms)
        broker->next_tick_ms = broker->scheduler.wakes_at_ms;
    int64_t until_tick_ms = broker->next_tick_ms - now_ms; /* the clock may step back */
    ticker_once(broker->tick, until_tick_ms <= SCHEDULER_TICK_MS ? until_tick_ms : 0);
}

void step_run_now(struct broker *broker, int64_t now_ms)
{
    struct pending *pending = begin(broker, now_ms);
    run_cycle(broker, now_ms);
    write_changes(pending);
    records_forget_old(broker->journal, &broker->scheduler, now_ms);
    plan_next(broker, now_ms);
    end(pending);
}

/* A job with a wait limit must have been tried before that passes. */
static bool has_urgent_submission(const struct broker *broker)
{
    bool is_resting = rest_us(broker) > 0;
    ARRAY_EACH (effect, &broker->scheduler.effects) {
        if (effect->type == EFFECT_SUBMITTED &&
            (!is_resting ||
             scheduler_find(&broker->scheduler, effect->member.job)->request.wait_limit_ms !=
                 REQUEST_UNSET))
            return true;
    }
    return false;
}

void step_run(struct broker *broker, int64_t now_ms)
{
    if (!broker->has_cycled || has_urgent_submission(broker)) {
        step_run_now(broker, now_ms);
        return;
    }
    after_settle(&broker->scheduler); /* so that no job is seen half released */
    broker->owes_cycle = true;
    end(begin(broker, now_ms));
}
