/* Taking hosts and GPUs out of use, and putting them back.
 *
 *     a drain by    begins                               ends, unless it is undrained first
 *     hand          with scheduler_drain()               never
 *     hook          with a report that blames the host   never
 *     rule          once the rule has held for a time    once it has not held for a time
 *     fault         when a GPU is unhealthy or has gone  when it is well again, or its host reboots
 *
 * What is drained still counts as able to run a job, so that one that needs it waits. All changes
 * take effect when the host is next read, which the next cycle does. */
#pragma once

#include "schedule/scheduler.h"

/* `gpu` is an index, or DRAIN_WHOLE_HOST. A repeat replaces the deadline, which is a time or
 * INT64_MAX; and the reason, unless that is NULL. */
void scheduler_drain(struct scheduler *scheduler, struct machine *machine, int32_t gpu,
                     const char *reason, int64_t deadline_ms, int64_t now_ms);

/* Ends all the drains of that host or GPU. A rule that still holds acts again, but a fault does not
 * until another is reported. */
void scheduler_undrain(struct scheduler *scheduler, struct machine *machine, int32_t gpu,
                       int64_t now_ms);

/* Appends {name, state, reason, by, since, deadline, jobs} for that host or GPU. */
void drains_describe(const struct machine *machine, int32_t gpu, struct buffer *out);

/* The drain that gives its reason, or NULL if none is in effect. */
const struct drain *drains_foremost(const struct machine *machine, int32_t gpu);

/* Whether a drain waits for the work that has this. */
bool drains_await(const struct grant *grant);

/* The rest is private to the scheduler. */

const char *drain_origin_name(enum drain_origin origin);

/* For a rule, `rule` is its name. NULL if there is none. */
struct drain *drains_find(const struct machine *machine, int32_t gpu, enum drain_origin origin,
                          const char *rule);

/* One that begins now. The pointer lasts until the machine's drains next change. */
struct drain *drains_add(struct scheduler *scheduler, struct machine *machine, int32_t gpu,
                         enum drain_origin origin, const char *reason);
void drains_remove(struct scheduler *scheduler, struct machine *machine, struct drain *drain);
void drains_reword(struct scheduler *scheduler, struct machine *machine, struct drain *drain,
                   const char *reason);

/* Says that a drain has changed in what is stored of it. */
void drains_note_change(struct scheduler *scheduler, struct machine *machine);

/* For a host that a hook has failed on. */
void drains_blame(struct scheduler *scheduler, struct machine *machine,
                  const struct member_report *report);

/* Begins and ends those of rules and faults, for a host that has just been read; see health.c. */
void health_review(struct scheduler *scheduler, struct machine *machine);

/* Marks the machine and its GPUs by its drains. */
void drains_apply(struct scheduler *scheduler, struct machine *machine);

/* Stops a running member if a drain's deadline has come for it. */
void drains_enforce(struct scheduler *scheduler, struct member *member);

/* Sets the values `host_state`, `device_state` and `drain_reason`. */
void drains_show(struct fleet *fleet, const struct machine *machine);
