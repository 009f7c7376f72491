#include "sim/sim.h"

#define FIRST_MONDAY_MS (4 * PLAN_DAY_MS)

enum {
    /* Half-lives after which past use has a thousandth of its weight, and none that a double holds.
     */
    HALF_LIVES_TO_REST = 10,
    HALF_LIVES_TO_VANISH = 64,
    RESTLESS_HORIZONS = 4,
    MOST_IDLE_ROUNDS = 100000, /* of cycles within one instant, in which no job ends */
};

static int64_t earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t later(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static void note_lifetime(struct sim *sim, const struct job *job)
{
    const struct request *request = &job->request;
    int64_t runs_for_ms = sim_source(sim, job)->runs_for_ms;
    int64_t ms =
        later(later(request->time_limit_ms, request->wait_limit_ms),
              later(request->idle_limit_ms, runs_for_ms == SCENARIO_NEVER ? 0 : runs_for_ms));
    if (job_is_active(job))
        ms += job->allocation.grace_ms + job->allocation.stake.account->terms.min_runtime_ms;
    sim->longest_ms = later(sim->longest_ms, ms);
}

static void take_effects(struct sim *sim)
{
    struct scheduler *scheduler = &sim->scheduler;
    int64_t ended_count = sim->diary.ended_count;
    diary_effects(&sim->diary, scheduler, sim->now_ms);
    if (sim->diary.ended_count > ended_count)
        sim->advanced_at_ms = sim->now_ms;
    ARRAY_EACH (effect, &scheduler->effects) {
        const struct job *job = scheduler_find(scheduler, effect->member.job);
        sim->changed_at_ms = sim->now_ms;
        if (effect->type == EFFECT_CHANGED)
            note_lifetime(sim, job);
        if (effect->type == EFFECT_LAUNCH || effect->type == EFFECT_STOP ||
            effect->type == EFFECT_SWAP)
            shims_obey(&sim->shims, scheduler, effect, sim_source(sim, job), sim->now_ms);
        sim->needs_tick |=
            effect->type == EFFECT_LAUNCH && job->request.idle_limit_ms != REQUEST_UNSET;
    }
    scheduler->effects.count = 0;
}

/* A broker ticks every second. Here a tick could find something only after an event, when the
 * scheduler has asked to be woken, or when a job has started whose GPUs it must watch. */
static bool decide(struct sim *sim, struct error *error)
{
    struct scheduler *scheduler = &sim->scheduler;
    int64_t rounds = 0;
    do {
        if (++rounds > MOST_IDLE_ROUNDS + sim->diary.ended_count)
            return error_set(error, ERROR_FAILED,
                             "the scheduler does not come to rest at %.3f s; this is a defect in "
                             "tutti, so please report it with the scenario",
                             (double)sim_elapsed_ms(sim) / 1000);
        take_effects(sim);
        if (sim->needs_tick) {
            sim->needs_tick = false;
            scheduler_tick(scheduler, sim->now_ms);
            take_effects(sim);
        }
        scheduler_cycle(scheduler, sim->now_ms);
        take_effects(sim);
    } while (shims_report(&sim->shims, scheduler, sim->now_ms) || sim->needs_tick);
    diary_capacity(&sim->diary, scheduler, sim->now_ms);
    return true;
}

struct sim *sim_create(const struct config *config, bool keeps_changes)
{
    struct sim *sim = MEMORY_NEW(struct sim);
    sim->config = config;
    sim->ontology = ontology_clone(config->ontology);
    sim->origin_ms = FIRST_MONDAY_MS + config->scenario.start_ms;
    sim->now_ms = sim->changed_at_ms = sim->advanced_at_ms = sim->woke_at_ms = sim->origin_ms;
    scheduler_init(&sim->scheduler, sim->ontology, &config->governance);
    script_open(&sim->script, config, &sim->scheduler, sim->origin_ms);
    diary_init(&sim->diary, config->governance.groups.count, keeps_changes);
    decide(sim, &(struct error){0}); /* with no jobs, it takes one round */
    return sim;
}

void sim_destroy(struct sim *sim)
{
    if (!sim)
        return;
    scheduler_free(&sim->scheduler);
    script_close(&sim->script);
    shims_free(&sim->shims);
    diary_free(&sim->diary);
    ontology_destroy(sim->ontology);
    free(sim);
}

/* If drift changes nothing in this long, it is taken that it never will. */
static int64_t horizon_ms(const struct governance *governance)
{
    return (governance->plans.count ? PLAN_WEEK_MS : 0) +
           HALF_LIVES_TO_REST * governance->half_life_ms;
}

/* Plans and fading history never stop asking for cycles. `is_all` if nothing else is to come. */
static int64_t next_drift_ms(const struct sim *sim, bool is_all)
{
    const struct governance *governance = sim->scheduler.governance;
    int64_t at_ms = later(sim->scheduler.drifts_at_ms, sim->now_ms + 1);
    int64_t quiet_ms = sim->now_ms - later(sim->changed_at_ms, sim->woke_at_ms);
    bool has_faded =
        !governance->plans.count && quiet_ms > HALF_LIVES_TO_VANISH * governance->half_life_ms;
    return has_faded || (is_all && quiet_ms > horizon_ms(governance)) ? INT64_MAX : at_ms;
}

/* Plans may evict a job every night, so that it never ends. There is time for one job to give
 * way and another to run, with some horizons to spare. */
static int64_t cut_off_ms(const struct sim *sim)
{
    int64_t patience_ms =
        RESTLESS_HORIZONS * later(horizon_ms(sim->scheduler.governance), PLAN_DAY_MS / 24);
    return sim->advanced_at_ms + 2 * sim->longest_ms + patience_ms;
}

static void end(struct sim *sim, enum sim_ending ending, int64_t at_ms)
{
    sim->ending = ending;
    sim->now_ms = at_ms;
    diary_finish(&sim->diary, at_ms);
}

static bool play_instant(struct sim *sim, struct error *error)
{
    sim->needs_tick |= sim->scheduler.wakes_at_ms <= sim->now_ms;
    shims_report(&sim->shims, &sim->scheduler, sim->now_ms);
    while (script_next_event_ms(&sim->script) <= sim->now_ms) {
        take_effects(sim);
        script_play_event(&sim->script, sim->now_ms);
        sim->changed_at_ms = sim->advanced_at_ms = sim->now_ms;
        sim->needs_tick = true;
    }
    return decide(sim, error);
}

static bool play_arrival(struct sim *sim, struct error *error)
{
    sim->advanced_at_ms = sim->now_ms;
    return script_submit(&sim->script, sim->now_ms, error) && decide(sim, error);
}

bool sim_step(struct sim *sim, struct error *error)
{
    int64_t until_ms = sim->config->scenario.until_ms;
    bool has_until = until_ms != SCENARIO_NEVER;
    int64_t event_ms = script_next_event_ms(&sim->script);
    int64_t arrival_ms = script_next_arrival_ms(&sim->script);
    int64_t scripted_ms = earlier(event_ms, arrival_ms);
    int64_t due_ms = earlier(earlier(event_ms, shims_next_ms(&sim->shims, &sim->scheduler)),
                             later(sim->scheduler.wakes_at_ms, sim->now_ms + 1));
    int64_t drift_ms = next_drift_ms(sim, !has_until && earlier(due_ms, arrival_ms) == INT64_MAX);
    int64_t next_ms = earlier(earlier(due_ms, drift_ms), arrival_ms);
    int64_t last_ms = sim->origin_ms + earlier(until_ms, SCENARIO_LONGEST_MS);
    if (!has_until && scripted_ms == INT64_MAX)
        last_ms = earlier(last_ms, cut_off_ms(sim));

    if (next_ms <= last_ms) {
        sim->now_ms = next_ms;
        if (next_ms == due_ms)
            sim->woke_at_ms = next_ms;
        return next_ms < earlier(due_ms, drift_ms) ? play_arrival(sim, error)
                                                   : play_instant(sim, error);
    }
    if (has_until)
        end(sim, SIM_UNTIL, last_ms);
    else if (next_ms == INT64_MAX)
        end(sim, SIM_AT_REST, sim->changed_at_ms);
    else
        end(sim, SIM_CUT_OFF, later(last_ms, sim->now_ms));
    return true;
}
