/* The scheduler: it takes events with a time, and leaves effects for its caller to carry out.
 *
 * After each event the caller takes the effects, runs scheduler_cycle(), and takes the effects
 * again. It stores each changed job, and acts on the other effects once those records are on disk.
 * An event only frees capacity and a cycle only takes it, so records written in this order never
 * show anything held twice, wherever a crash cuts them off. Every effect is safe to repeat. */
#pragma once

#include "base/map.h"
#include "schedule/job.h"
#include "schedule/report.h"

enum {
    SCHEDULER_LOST_AFTER_MS = 10 * 60 * 1000, /* how long a silent host's work is waited for */
    SCHEDULER_TICK_MS = 1000,
};

enum effect_type {
    EFFECT_SUBMITTED, /* store the job's submission */
    EFFECT_CHANGED,   /* store the job's outcome */
    EFFECT_LAUNCH,
    EFFECT_STOP,
    EFFECT_FORGET, /* the executor need no longer keep the member's report */
};

struct effect {
    enum effect_type type;
    struct member_id member; /* only `job` for the first two types */
    struct machine *machine; /* for the others */
    enum stop_mode mode;
};

/* Read it freely; change it only through the calls below. */
struct scheduler {
    struct fleet fleet;
    const struct consumer_tree *consumers;
    ARRAY(struct job *) jobs; /* in order of id */
    struct map jobs_by_key;
    struct list queue;  /* of the waiting jobs' tickets */
    struct list active; /* of those of the jobs that hold capacity */
    ARRAY(struct effect) effects;
    struct job *newcomer; /* the next cycle need try only this job... */
    bool queue_is_stale;  /* ...unless something has changed for the others */
    int64_t next_tick_ms;
};

void scheduler_init(struct scheduler *scheduler, struct ontology *ontology,
                    const struct consumer_tree *consumers);
void scheduler_free(struct scheduler *scheduler);

/* Takes over a job that was read from the store. Jobs are restored in order of id. */
void scheduler_restore(struct scheduler *scheduler, struct job *job);

/* Takes over a new job and gives it an id, unless its consumer or resReq is invalid. A job that no
 * known host could ever satisfy is accepted, as refused. */
bool scheduler_submit(struct scheduler *scheduler, struct job *job, int64_t now_ms,
                      struct error *error);

/* Does nothing to a job that has ended. */
void scheduler_cancel(struct scheduler *scheduler, struct job *job, enum stop_mode mode,
                      int64_t now_ms);

struct registration {
    const char *boot_id;
    const struct machine_cpu *cpus;
    size_t cpu_count;
    const struct member_report *reports; /* of every member that the executor knows */
    size_t report_count;
};

void scheduler_host_up(struct scheduler *scheduler, struct machine *machine,
                       const struct registration *registration, int64_t now_ms);
void scheduler_host_down(struct machine *machine, int64_t now_ms);

/* A report of anything but a current member on that machine only gets it stopped and forgotten. */
void scheduler_report(struct scheduler *scheduler, struct machine *machine,
                      const struct member_report *report, int64_t now_ms);

/* The passing of time, due at `next_tick_ms`: wait limits, silent hosts and changed values. */
void scheduler_tick(struct scheduler *scheduler, int64_t now_ms);

/* Starts what fits. */
void scheduler_cycle(struct scheduler *scheduler, int64_t now_ms);

struct job *scheduler_find(const struct scheduler *scheduler, int64_t id);

/* 0 while there is no job. */
int64_t scheduler_last_id(const struct scheduler *scheduler);

/* The member, if it belongs to the current attempt of a job that holds capacity and has not ended.
 */
struct member *scheduler_live_member(const struct scheduler *scheduler, struct member_id id);

/* Appends why the job is as it is: for one that waits, what it lacks at this moment. */
void scheduler_explain(const struct scheduler *scheduler, struct job *job, struct buffer *out);
