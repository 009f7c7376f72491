/* Plays a scenario through the scheduler, in virtual time that jumps from one happening to the
 * next. At each instant:
 *
 *     1. members end, whose time has come
 *     2. the events happen, in the file's order
 *     3. the scheduler decides
 *     4. the jobs arrive, in the file's order, and it decides after each
 *
 * To decide is to run cycles until no more members end within the instant. */
#pragma once

#include "sim/diary.h"
#include "sim/script.h"
#include "sim/shims.h"

enum sim_ending {
    SIM_PLAYING,
    SIM_UNTIL,   /* the scenario's `until` has come */
    SIM_AT_REST, /* nothing more would happen */
    SIM_CUT_OFF, /* work was still being moved, but no longer ending; or a century has passed */
};

/* Read it freely. It must stay where it was made. */
struct sim {
    const struct config *config;
    struct scheduler scheduler;
    struct diary diary;
    enum sim_ending ending;
    /* On the scheduler's clock, for which 0 is "never". */
    int64_t origin_ms;
    int64_t now_ms; /* once it has ended, when it did */

    /* The rest is private. */
    struct ontology *ontology;
    struct script script;
    struct shims shims;
    int64_t changed_at_ms;  /* when anything last happened */
    int64_t advanced_at_ms; /* when an event last came, or a job arrived or ended */
    int64_t woke_at_ms;     /* when the scheduler last had anything but drift to go by */
    int64_t longest_ms;     /* that any job may take to end or give way, if left alone */
    bool needs_tick;
};

/* The configuration must outlive it. A chart needs `keeps_changes`. */
struct sim *sim_create(const struct config *config, bool keeps_changes);
void sim_destroy(struct sim *sim);

/* Plays one arrival, or one instant up to its arrivals, or else ends the run. */
bool sim_step(struct sim *sim, struct error *error);

static inline int64_t sim_elapsed_ms(const struct sim *sim)
{
    return sim->now_ms - sim->origin_ms;
}

/* The entry under `jobs` that it came from. */
static inline const struct scenario_job *sim_source(const struct sim *sim, const struct job *job)
{
    return script_of(&sim->script, job->id);
}
