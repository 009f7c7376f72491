/* Does to a scheduler what a scenario says: joins its hosts, submits its jobs, and brings about its
 * events. Times here are the scheduler's. */
#pragma once

#include "base/heap.h"
#include "base/map.h"
#include "config/config.h"
#include "schedule/scheduler.h"

struct script {
    const struct config *config;
    struct scheduler *scheduler;
    int64_t origin_ms; /* the scenario's start */
    struct heap arrivals;
    size_t next_event;
    struct map targets;                         /* the names that events cancel */
    ARRAY(const struct scenario_job *) sources; /* of the jobs that have arrived, by id */
    struct arrived *arrived;                    /* by entry */
    struct scenario_policy *policy;             /* NULL until an event has changed it */
};

/* Brings every host up. */
void script_open(struct script *script, const struct config *config, struct scheduler *scheduler,
                 int64_t origin_ms);

/* The scheduler must have been freed, since it may hold this one's policy. */
void script_close(struct script *script);

/* Either is INT64_MAX if none is left. */
int64_t script_next_event_ms(const struct script *script);
int64_t script_next_arrival_ms(struct script *script);

/* Precondition of each: its time has come. The second fails if the job's resReq no longer compiles.
 */
void script_play_event(struct script *script, int64_t now_ms);
bool script_submit(struct script *script, int64_t now_ms, struct error *error);

static inline const struct scenario_job *script_of(const struct script *script, int64_t job)
{
    return script->sources.items[job - 1];
}
