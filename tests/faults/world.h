/* A cluster in one thread: machines, the processes on them, and a queue of events in virtual time.
 * All chance comes from the seed, so a run can be played again exactly. */
#pragma once

#include <inttypes.h>
#include <uv.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/heap.h"

/* Times are in microseconds. */
#define MS INT64_C(1000)
#define SECOND (1000 * MS)
#define NEVER (INT64_MAX / 2)

/* Work arrives, and things go wrong, until then. */
#define STORM_US (40 * SECOND)

enum {
    MOST_BROKERS = 3,
    MOST_HOSTS = 4,
    MOST_NODES = MOST_BROKERS + MOST_HOSTS + 2,
    HOST_CPUS = 4,
    HOST_GPUS = 2,
    GRACE_MS = 2000,
};

struct node {
    char name[16];
    size_t number;   /* among those of its kind */
    int64_t skew_ms; /* of its wall clock */
    int64_t booted_at_us;
    bool is_off;
    int64_t lag_us;                    /* added to all that it sends or is sent */
    int64_t deaf_until_us[MOST_NODES]; /* to each other node */
    struct process *process;           /* or NULL */
    /* Starts its process. */
    void (*start)(struct node *node);
};

struct process {
    uv_loop_t loop; /* never run: the product passes it on, and it says whose a timer is */
    struct node *node;
    bool is_dead;
    int64_t paused_until_us;
    int64_t epoch;            /* the last that a broker has loaded, or that an agent has followed */
    int64_t unaware_until_us; /* that its lease has been revoked, at the latest */
    struct listener *listener;
    void (*release)(void *state);
    void *state;
};

/* Setting `fire` to NULL cancels it. */
struct event {
    void (*fire)(void *context);
    void *context;
    struct process *owner;
};

enum tally {
    TALLY_COMMITS,
    TALLY_DOUBTFUL_COMMITS,
    TALLY_FENCED_COMMITS,
    TALLY_CHUNKS,
    TALLY_TERMS,
    TALLY_CRASHES,
    TALLY_CUTS,
    TALLY_REPEATS,
    TALLY_JOBS,
    TALLY_STARTS,
    TALLY_REQUEUES,
    TALLY_STALE_KILLS,
    TALLY_SELF_STOPS,
    TALLY_COUNT,
};

struct world {
    uint64_t seed;
    int64_t crash_point; /* 2N - 1 is just before the Nth commit, 2N just after it, and 0 none */
    bool is_shown;

    struct node nodes[MOST_NODES];
    struct node *brokers, *hosts, *store, *users;
    size_t broker_count, host_count;
    int64_t lost_after_ms;
    bool forgets; /* jobs that have ended */
    struct buffer config_text;
    struct config *config;

    int64_t now_us;
    struct process *current; /* whose code is running, or NULL */
    bool is_over;
    uint64_t random;
    uint64_t digest; /* of all that has been sent and stored, and when */
    uint64_t event_count;
    struct heap events;
    struct arena arena; /* lasts for the run */
    int64_t tallies[TALLY_COUNT];
};

/* The product's edges, such as its clock, take no context. */
extern struct world world;

/* From 0 to count - 1. */
int64_t pick(int64_t count);
bool chance(int percent);

/* Each doubling from `least` to `most` is about as likely as any other. */
int64_t pick_span(int64_t least, int64_t most);

static inline bool is_stormy(void)
{
    return world.now_us < STORM_US;
}

/* An event that has an owner waits while that is paused, and is dropped if it dies. */
struct event *world_after(int64_t delay_us, struct process *owner, void (*fire)(void *context),
                          void *context);

/* Until the run is over; or, once all has been stopped, until no event is left. */
void world_run(void);

void world_mix(struct slice bytes);

/* A line of the trace. The arguments are not evaluated unless it is shown. */
#define SAY(node, ...) (world.is_shown ? world_say((node)->name, __VA_ARGS__) : (void)0)
__attribute__((format(printf, 2, 3))) void world_say(const char *who, const char *format, ...);

/* Ends the program, saying how to play the run again. */
#define REQUIRE(promise, ...) ((promise) ? (void)0 : world_fail(__VA_ARGS__))
__attribute__((format(printf, 1, 2), noreturn)) void world_fail(const char *format, ...);

/* Becomes the node's, and the current one. */
struct process *process_create(struct node *node, void (*release)(void *state), void *state);

enum death {
    DEATH_ORDERLY,
    DEATH_CRASH,
    DEATH_POWER_CUT, /* its connections fall silent, and its node is off until it starts again */
};

/* Nothing that the process does from now on has any effect, so its own code may be running. */
void process_kill(struct process *process, enum death death, int64_t restart_after_us);

static inline struct process *process_of(const uv_loop_t *loop)
{
    return CONTAINER_OF(loop, struct process, loop);
}
