/* A small random cluster around the real scheduler, with its executors and its store. */
#pragma once

#include <inttypes.h>
#include <stdio.h>

#include "config/config.h"
#include "schedule/purge.h"
#include "schedule/scheduler.h"

enum {
    MOST_HOSTS = 5,
    MOST_GPUS = 8,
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

struct host {
    int cpus, gpus;
    int64_t mem_bytes, gpu_mem_bytes;
    int boots;
    bool is_up;
};

/* What the world knows of a job, apart from the scheduler. */
struct story {
    struct buffer submission, outcome; /* as stored */
    int64_t stops_in_ms;               /* beyond its grace, it is stuck */
    int64_t attempt;
    int64_t ends_at_ms[MOST_RANKS]; /* by rank; 0 for a member that is not running */
    uint64_t evicted_in;            /* the count of outside changes when it last evicted */
    int64_t evicted_with;
    bool was_held;
    bool may_lose_hold;
};

struct totals {
    int64_t steps, starts, evictions, shrinks, reservations, restarts;
    int64_t circles; /* scenarios in which only the pauses slow evictions down */
    int64_t rulings[RULING_COUNT];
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
    size_t group_count; /* beside `default` */
    ARRAY(struct config *) configs;
    struct ontology *ontology;
    struct scheduler scheduler;
    struct story stories[MOST_JOBS + 1]; /* by id */
    struct buffer history;
    int64_t now_ms;
    uint64_t changes; /* from outside */
    int64_t evictions;
    uint64_t digest; /* of all effects */
    struct figures figures[MOST_GROUPS][MOST_CONSUMERS + 3];
    double spare[MOST_GROUPS][ASSET_COUNT];
};

__attribute__((format(printf, 2, 3))) void world_say(const struct world *world, const char *format,
                                                     ...);
__attribute__((format(printf, 2, 3), noreturn)) void world_fail(struct world *world,
                                                                const char *format, ...);

#define EXPECT(world, condition, ...) ((condition) ? (void)0 : world_fail(world, __VA_ARGS__))

/* invent.c */
int pick(struct world *world, int count);
bool chance(struct world *world, int percent);
void invent_site(struct world *world);
struct config *invent_config(struct world *world);
struct job *invent_job(struct world *world);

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
};

bool reference_counts(const struct view *view, const struct member *member);
const struct consumer *reference_consumer(const struct world *world, const struct job *job);
bool reference_is_under(const struct consumer *consumer, const struct consumer *top);
struct demand reference_demand(const struct job *job, int64_t members);
bool reference_may_use(const struct world *world, const struct job *job, uint32_t group);

/* How many members of the job a lot has room for; with a NULL view, if it were empty. */
int64_t reference_room_in(const struct world *world, const struct job *job, const struct lot *lot,
                          const struct view *view);
int64_t reference_room(const struct world *world, const struct job *job, uint32_t group,
                       const struct view *view);

/* The least that so many members are charged in the group. */
struct assets reference_need(const struct world *world, const struct job *job, uint32_t group,
                             int64_t members);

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
void check_entitlements(void *world, const struct scheduler *scheduler);
void check_purge(void *world, const struct purge *purge, const struct allocation *beneficiary);
void check_ledgers(struct world *world);
void check_starts(struct world *world);
void check_rebuild(struct world *world);
void check_rest(struct world *world);
