/* The scheduler: it takes events with a time, and leaves effects for its caller to carry out.
 *
 * After each event the caller takes the effects, runs scheduler_cycle(), and takes the effects
 * again. It stores each changed job, and acts on the other effects once those records are on disk.
 * An event only frees capacity and a cycle only takes it, so records written in this order never
 * show anything in use twice, wherever a crash cuts them off. Every effect is safe to repeat. */
#pragma once

#include "schedule/job.h"
#include "schedule/line.h"
#include "schedule/report.h"

enum {
    SCHEDULER_TICK_MS = 1000,
};

enum effect_type {
    EFFECT_SUBMITTED, /* store the job's submission */
    EFFECT_CHANGED,   /* store the job's outcome */
    EFFECT_LAUNCH,
    EFFECT_STOP,
    EFFECT_FORGET,      /* the executor need no longer keep the member's report */
    EFFECT_SWAP,        /* tell it the member's latest turn */
    EFFECT_REPARTITION, /* for no job: the GPU's index is in place of a rank */
};

struct effect {
    enum effect_type type;
    struct member_id member; /* only `job` for the first two types */
    struct machine *machine; /* for the others */
    enum stop_mode mode;
    int64_t turn; /* for EFFECT_SWAP */
};

struct purge;
struct scheduler;

/* Sees decisions as they are made, to check them. Either call may be NULL. */
struct auditor {
    void (*entitlements)(void *context, const struct scheduler *scheduler);
    /* The victims have left the planned tense, but nothing else has happened. */
    void (*purge)(void *context, const struct purge *purge, const struct allocation *beneficiary);
    void *context;
};

/* Hosts that could be had, though none is known. The call may be NULL. */
struct catalogue {
    bool (*could_run)(void *context, const struct job *job);
    void *context;
};

/* In order of id. It is read as an ARRAY is; see schedule/retention.c. */
struct job_table {
    struct job **items;
    size_t count;
    size_t capacity;
    size_t skipped; /* places before `items`, which forgotten jobs have left */
};

/* Read it freely; change it only through the calls below. It must stay where it was made. */
struct scheduler {
    struct fleet fleet;
    const struct governance *governance;
    struct board *boards; /* by group */
    struct job_table jobs;
    struct retention retention;
    struct map jobs_by_key;
    ARRAY(struct effect) effects;

    /* The caller's to set. */
    int64_t utc_offset_ms; /* of the local time, by which plans go */
    struct auditor auditor;
    struct catalogue catalogue;

    /* With no event, a cycle could decide something new at the first time. It could again and again
     * from the second, as plans change and past use fades. Either may be INT64_MAX. */
    int64_t wakes_at_ms;
    int64_t drifts_at_ms;

    /* The rest is private. */
    int64_t last_id;
    struct lines lines;
    struct after_book after;
    struct list holding; /* allocations that have holds, or had them in this cycle */
    struct list limited; /* waiting jobs with a wait limit */
    struct list idling;  /* running jobs with an idle limit */
    struct list swapped; /* active jobs that are out, which are not in that */
    int64_t now_ms;
    int64_t aged_at_ms;
    int64_t next_deadline_ms; /* no wait limit ends before this */
    int64_t next_idle_ms;
    int64_t next_review_ms; /* of any host */
    machine_queue unsaved_hosts;
    int64_t up_count;
    int64_t awaited_count; /* of hosts that are down, but not yet lost */
    size_t settled_count;  /* of the first rows of hosts, none of which restored work waits for */
    bool knows_all_hosts;
    bool has_unvetted;
    bool is_settling; /* hosts that have restored work may yet join, so nothing is evicted */
    uint64_t era;     /* counts outside changes: arrivals, ends, and those of hosts or policy */
    uint64_t moves;   /* counts holds taken and members told to stop, so as to order them */
    uint64_t cycle;
    uint64_t round; /* a cycle goes round again while that gives lines new heads */
    uint64_t lap;   /* the cycles that it takes for every line to have had its search for victims */
    /* What this cycle may still spend: on searches for victims, on those of heads that have never
     * had one, and on bettering an answer that it has. */
    int64_t patience;
    int64_t fresh_patience;
    int64_t leisure;
    bool is_unfinished;
    bool is_unsorted; /* running work has been attached out of the order of its starts */
    bool has_new_heads;
    line_array failed;
    lot_array found;
    machine_array kin;
};

/* The governance must last until another replaces it. */
void scheduler_init(struct scheduler *scheduler, struct ontology *ontology,
                    const struct governance *governance);
void scheduler_free(struct scheduler *scheduler);

/* Puts another policy in force. The next cycle acts on it. */
void scheduler_govern(struct scheduler *scheduler, const struct governance *governance,
                      int64_t now_ms);

/* Takes over a job that was read from the store. Jobs are restored in order of id. False if it uses
 * a CPU or GPU that another does; the scheduler is then only fit to be freed. */
bool scheduler_restore(struct scheduler *scheduler, struct job *job, int64_t now_ms);

/* After the jobs, so that the id of one that has been forgotten is not given again. */
void scheduler_restore_last_id(struct scheduler *scheduler, int64_t id);

/* A host whose record has changed, until there is none. Store these before the jobs. */
struct machine *scheduler_take_unsaved_host(struct scheduler *scheduler);

/* False if it is to have no record. */
bool scheduler_encode_host(const struct machine *machine, struct buffer *out);

/* Hosts are restored before jobs, as down. False if the record is malformed. */
bool scheduler_restore_host(struct scheduler *scheduler, struct slice name, struct slice record,
                            int64_t now_ms);

/* Consumers' past use, as a record to store now and then; and reading that back. */
void scheduler_encode_history(const struct scheduler *scheduler, struct buffer *out);
void scheduler_restore_history(struct scheduler *scheduler, struct slice record);

/* Makes an independent scheduler with the same hosts, history and jobs that have not ended, but
 * with no effects: one to try a change on. Its ontology must be a clone of the original's. */
void scheduler_copy(struct scheduler *copy, const struct scheduler *original,
                    struct ontology *ontology);

/* Resolves the job's namespace and the names in its spec. False if those, or its consumer, group or
 * resReq, are invalid. */
bool scheduler_check(struct scheduler *scheduler, struct job *job, int64_t now_ms,
                     struct error *error);

/* Takes over a new job and gives it the next id, unless it fails that check. A job
 * that no known host could ever satisfy, or that is over a cap or ceiling, is accepted, as refused.
 */
bool scheduler_submit(struct scheduler *scheduler, struct job *job, int64_t now_ms,
                      struct error *error);

/* Does nothing to a job that has ended. */
void scheduler_cancel(struct scheduler *scheduler, struct job *job, enum stop_mode mode,
                      int64_t now_ms);

struct registration {
    const char *boot_id;
    const struct layout_cpu *cpus;
    size_t cpu_count;
    const struct member_report *reports; /* of every member that the executor knows */
    size_t report_count;
    bool only_observes;    /* it runs nothing */
    const char *sole_user; /* the one account whose work it can run; NULL for any */
};

void scheduler_host_up(struct scheduler *scheduler, struct machine *machine,
                       const struct registration *registration, int64_t now_ms);
void scheduler_host_down(struct scheduler *scheduler, struct machine *machine, int64_t now_ms);

/* The caller's clock has been set forward, or back. No host has been silent for that time. */
void scheduler_note_clock_step(struct scheduler *scheduler, int64_t step_ms);

/* Gives up a host's work without waiting for it to come back. */
void scheduler_host_lost(struct scheduler *scheduler, struct machine *machine, int64_t now_ms);

/* Gives up its work too, and then knows it no more than one that has never joined. */
void scheduler_host_forget(struct scheduler *scheduler, struct machine *machine, int64_t now_ms);

/* Says that any of its values, or its devices', may have changed. No cycle need follow. */
void scheduler_host_changed(struct scheduler *scheduler, struct machine *machine);

/* The same for one value. For most, this costs nothing more. */
static inline void scheduler_value_changed(struct scheduler *scheduler, struct machine *machine,
                                           resource_id resource)
{
    struct fleet *fleet = &scheduler->fleet;
    fleet->has_drifted = true;
    if (fleet->bearings[resource] != BEARING_NONE)
        (fleet->bearings[resource] == BEARING_STIRS ? fleet_stir : fleet_touch)(fleet, machine);
}

/* A report of anything but a current member on that machine only gets it stopped and forgotten. */
void scheduler_report(struct scheduler *scheduler, struct machine *machine,
                      const struct member_report *report, int64_t now_ms);

/* The passing of time: silent hosts, drains and idle GPUs. It is due every SCHEDULER_TICK_MS, and
 * at `wakes_at_ms` if that is sooner. */
void scheduler_tick(struct scheduler *scheduler, int64_t now_ms);

/* Recomputes the entitlements, and then evicts and starts what they call for. */
void scheduler_cycle(struct scheduler *scheduler, int64_t now_ms);

/* NULL if there is none, or it has been forgotten. */
struct job *scheduler_find(const struct scheduler *scheduler, int64_t id);

/* The highest that has been given, or 0. */
int64_t scheduler_last_id(const struct scheduler *scheduler);

/* The member, if it belongs to the current attempt of a job that holds capacity and has not ended.
 */
struct member *scheduler_live_member(const struct scheduler *scheduler, struct member_id id);

/* Appends why the job is as it is: for one that waits, what holds it as of the last cycle. */
void scheduler_explain(struct scheduler *scheduler, struct job *job, struct buffer *out);

/* Whether it runs, or would, beyond all that its branch owns, in a group where some own. */
bool scheduler_is_borrowing(const struct scheduler *scheduler, const struct job *job);
