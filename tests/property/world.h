/* A small random cluster around the real scheduler, with its executors and its store. */
#pragma once

#include <inttypes.h>
#include <stdio.h>

#include "config/config.h"
#include "schedule/purge.h"
#include "schedule/scheduler.h"
#include "site.h"

enum {
    MOST_CONSUMERS = 16,
    MOST_GROUPS = 3,
    MOST_JOBS = 128,
    MOST_RANKS = 256,
};

#define NEVER INT64_MAX
#define GIB (INT64_C(1) << 30)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarators */
#define JOB_EACH(each, world)                                                                      \
    for (struct job *each = scheduler_find(&(world)->scheduler, 1); each;                          \
         each = scheduler_find(&(world)->scheduler, each->id + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

/* What the world knows of a job, apart from the scheduler. */
struct story {
    struct buffer submission, outcome; /* as stored */
    int64_t stops_in_ms;               /* beyond its grace, it is stuck */
    struct wants wants;
    int64_t attempt;
    int64_t started_at_ms[MOST_RANKS];
    int64_t ends_at_ms[MOST_RANKS]; /* by rank; 0 for a member that is not running */
    uint64_t evicted_in;            /* the count of outside changes when it last evicted */
    int64_t evicted_with;
    bool was_held;
    bool may_lose_hold;
};

/* What came of room that the manual says the scheduler may miss. */
enum lapse {
    LAPSE_IMPOSSIBLE,
    LAPSE_WAIT,
    LAPSE_RIGHT,
    LAPSE_VICTIM,
    LAPSE_WIDE,
    LAPSE_COUNT,
};

/* Kinds of start that no one need stands for. */
enum form {
    FORM_COMPOUND,
    FORM_SECOND_ALTERNATIVE,
    FORM_AFTER,
    FORM_CONSTRAINED_GROWTH,
    FORM_UNDER_CAP,
    FORM_UNDER_RACK_CAP,
    FORM_COUNT,
};

struct totals {
    int64_t steps, starts, evictions, shrinks, reservations, restarts, drains;
    int64_t circles; /* scenarios in which only the pauses slow evictions down */
    int64_t rulings[RULING_COUNT];
    int64_t met[MOST_NEEDS], forms[FORM_COUNT]; /* starts */
    int64_t reaches; /* gangs whose domain was shown to be the smallest */
    int64_t searches, unsure, lapses[LAPSE_COUNT];
};

/* By consumer's index, as the reference works them out. */
struct figures {
    struct assets own, kept, cap, unpreemptible;
    double entitled[ASSET_COUNT];
};

struct world {
    uint64_t seed;
    uint64_t random;
    bool is_verbose;
    struct totals *totals;
    struct host hosts[MOST_HOSTS];
    size_t host_count;
    char paths[MOST_CONSUMERS][32];
    size_t path_count;
    bool has_gpus;
    bool is_rich;       /* its hosts have layouts and values, and its jobs needs */
    bool has_caps;      /* of power */
    size_t themes[3];   /* needs that are often asked for */
    size_t group_count; /* beside `default` */
    ARRAY(struct config *) configs;
    struct ontology *ontology;
    struct scheduler scheduler;
    struct story stories[MOST_JOBS + 1]; /* by id */
    struct buffer history;
    struct buffer host_records[MOST_HOSTS];
    int64_t now_ms;
    uint64_t changes; /* from outside */
    int64_t evictions;
    int64_t purged_in;     /* the last step that had victims */
    bool had_reservations; /* before this cycle */
    uint64_t digest;       /* of all effects */
    struct figures figures[MOST_GROUPS][MOST_CONSUMERS + 3];
    struct assets nominals[MOST_GROUPS]; /* after the last step */
    double spare[MOST_GROUPS][ASSET_COUNT];
};

__attribute__((format(printf, 2, 3))) void world_say(const struct world *world, const char *format,
                                                     ...);
__attribute__((format(printf, 2, 3), noreturn)) void world_fail(struct world *world,
                                                                const char *format, ...);

#define EXPECT(world, condition, ...) ((condition) ? (void)0 : world_fail(world, __VA_ARGS__))

#define ONE_OF(world, ...)                                                                         \
    ((const int[]){__VA_ARGS__})[pick(world, sizeof((const int[]){__VA_ARGS__}) / sizeof(int))]

static inline const struct wants *wants_of(const struct world *world, const struct job *job)
{
    return &world->stories[job->id].wants;
}

/* invent.c and invent_job.c */
int pick(struct world *world, int count);
bool chance(struct world *world, int percent);
void invent_site(struct world *world);
struct config *invent_config(struct world *world);
struct job *invent_job(struct world *world, struct wants *wants);

/* site.c */
void invent_layouts(struct world *world);
struct machine *site_machine(struct world *world, size_t host);
void site_tell(struct world *world, size_t index);
void site_tell_fact(struct world *world, size_t index, enum fact fact);
void site_list_cpus(const struct host *host, struct layout_cpu *cpus);

/* With a `gpu` of -1, the value is the host's own. */
void site_set(struct world *world, size_t host, int gpu, const char *name, struct value value);

struct view;

/* drains.c */
#define DRAINS_NONE INT64_C(-1)
void drains_disturb(struct world *world);
void drains_store(struct world *world);
void drains_load(struct world *world, struct scheduler *scheduler);

/* What has started on something drained in the group, and does not count in the view. */
struct assets drains_receding(const struct world *world, uint32_t group, const struct view *view);
void check_drains(struct world *world);

/* The first of the drains that cover the grant: a time, NEVER, or DRAINS_NONE if none does. */
int64_t drains_deadline_of(const struct world *world, const struct grant *grant);

/* world.c: plays one scenario, and returns the digest of its effects. */
uint64_t world_play(uint64_t seed, bool is_verbose, struct totals *totals);

/* Fills an empty scheduler from the store. */
void world_load(struct world *world, struct scheduler *scheduler);

/* reference.c: slow and obvious answers, worked out from the jobs and the policy alone. */

/* Which members count. */
struct view {
    enum book book;
    const struct victim *restored; /* counts though it has been taken; or NULL */
    const struct purge *purge;
    size_t restored_from; /* with no `restored`, the purge's victims from here on count */
    bool is_gone[MOST_JOBS + 1];
    /* These are only for a search. */
    bool has_ghosts; /* what is gone still counts from the rest of its rack */
    bool is_in_both_tenses;
    const struct job *absent;
};

bool reference_counts(const struct view *view, const struct member *member);
const struct consumer *reference_consumer(const struct world *world, const struct job *job);
bool reference_is_under(const struct consumer *consumer, const struct consumer *top);
int64_t reference_least(const struct world *world, const struct job *job);
bool reference_may_use(const struct world *world, const struct job *job, uint32_t group);

/* How many members of the job a lot has room for, by amounts; with a NULL view, if it were empty.
 */
int64_t reference_room_in(const struct world *world, const struct job *job, const struct lot *lot,
                          const struct view *view);
int64_t reference_room(const struct world *world, const struct job *job, uint32_t group,
                       const struct view *view);

/* The least that so many members are charged in the group. */
struct assets reference_need(const struct world *world, const struct job *job, uint32_t group,
                             int64_t members);

/* Whether they have room and are admitted, wherever they go. In a rich world that takes a search.
 */
bool reference_fits(struct world *world, const struct job *job, uint32_t group,
                    const struct view *view, int64_t members, enum lapse lapse);

/* By consumer's index, and last those that have been removed. */
struct tally {
    struct assets used[MOST_CONSUMERS + 3];
    struct assets charged[MOST_CONSUMERS + 3];
    struct assets load[MOST_CONSUMERS + 3]; /* its use, and what is kept idle below it */
};

/* With `more` for that consumer, if it is not NULL. */
void reference_tally(const struct world *world, uint32_t group, const struct view *view,
                     const struct consumer *consumer, const struct assets *more,
                     struct tally *tally);

/* Whether no cap, and nothing that is kept or guaranteed, forbids so many more members. */
bool reference_admits(const struct world *world, const struct job *job, uint32_t group,
                      const struct view *view, int64_t members);

/* entitlements.c fills the world's figures as it checks them; the rest are in check_*.c. */
void check_entitlements(void *context, const struct scheduler *scheduler);
void check_purge(void *context, const struct purge *purge, const struct allocation *beneficiary);
void check_ledgers(struct world *world);
void check_starts(struct world *world);
void check_placements(struct world *world);
void check_prospects(struct world *world, const struct job *job);
void check_rebuild(struct world *world);
void check_rest(struct world *world);
