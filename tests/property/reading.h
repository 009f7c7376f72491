/* A slow and plain reading of docs/placement.md, which shares nothing with src/place. Each rule
 * answers with what is wrong, or NULL. */
#pragma once

#include "world.h"

enum {
    MOST_SEATS = 320
};

/* One member on one host. */
struct seat {
    const struct job *job;
    const struct wants *wants;
    const struct lot *lot;
    const struct host *host;
    struct assets amount;
    uint64_t threads;
    unsigned gpus;
    int64_t gpu_milli, gpu_mem_bytes; /* of each of those */
    unsigned nodes;                   /* of its memory */
    int64_t node_bytes[MOST_NODES];
    bool is_memory_bound;
    bool roams;            /* over its nodes */
    unsigned stocks;       /* that it reserves */
    int64_t started_at_ms; /* 0 until then */
    bool is_running;
    bool is_ghost; /* it would be evicted for its own host, but for no other */
};

struct scene {
    const struct world *world;
    /* Where the manual leaves room for doubt, a search asks for more than a start is held to. */
    bool is_strict;
    bool is_ever; /* nothing is down or broken, and no partner is missed */
    size_t count;
    struct seat seats[MOST_SEATS];
};

#define SEAT_EACH(each, scene)                                                                     \
    for (const struct seat *each = (scene)->seats; /* NOLINT(bugprone-macro-parentheses) */        \
         (each) < (scene)->seats + (scene)->count; (each)++)

/* seat.c */
struct seat seat_of(const struct world *world, const struct member *member);

/* With a NULL view it is empty, and for ever. */
void scene_fill(struct scene *scene, const struct world *world, const struct view *view);

/* The set of units that those threads touch; and the threads of those units. */
uint64_t units_of(const struct host *host, uint64_t threads, enum unit unit);
uint64_t threads_of(const struct host *host, uint64_t units, enum unit unit);

/* rules_member.c: what one member needs, whoever else is there. */
const char *rule_of_host(const struct seat *seat, const struct part *part);
const char *rule_of_gpus(const struct scene *scene, const struct seat *seat, unsigned gpus);
const char *rule_of_member(const struct scene *scene, const struct seat *seat,
                           const struct part *part);
enum unit rule_grain(const struct wants *wants, const struct part *part);
int rule_thread_count(const struct seat *seat, const struct part *part);
bool rule_roams(const struct wants *wants, const struct part *part);
bool rule_must_bind(const struct wants *wants, const struct part *part);
bool rule_may_bind(const struct wants *wants, const struct part *part);
/* Whether those GPUs differ in power, under a cap. */
bool rule_mixes_limits(const struct host *host, unsigned gpus);
int rule_most_nodes(const struct scene *scene, const struct seat *seat, const struct part *part);
unsigned rule_island(const struct seat *seat, unsigned from, unsigned among);

/* rules_company.c: what binds between members. The seat is one of the scene's. */
const char *rule_of_neighbours(const struct seat *a, const struct seat *b);
uint64_t rule_barred_threads(const struct seat *seat, const struct seat *other);
const char *rule_of_sums(const struct scene *scene, const struct seat *seat);
const char *rule_of_partner(const struct scene *scene, const struct seat *seat);

/* rules_gang.c: the seats are by rank. The first holds for any of a gang's members. */
const char *rule_of_fellows(const struct scene *scene, const struct seat *seats, int count);
const char *rule_of_gang(const struct scene *scene, const struct way *way, const struct seat *seats,
                         int count);
const struct part *way_part(const struct way *way, int rank);
int way_members(const struct way *way);

/* The first fact from FACT_NAME on that they share, with all the wider ones; FACT_ANYWHERE if none.
 */
#define FACT_ANYWHERE (FACT_REGION + 1)
enum fact seats_reach(const struct seat *seats, int count);

/* search.c: tries every way to seat a job. */
struct query {
    const struct job *job;
    uint32_t group;
    const struct view *view; /* NULL for the idle cluster */
    int members;             /* 0 for its fewest */
    int narrower_than;       /* a reach, or 0 */
    uint64_t unique;         /* beyond what it asks for */
    int way_count;           /* of its alternatives; 0 for all */
    bool is_lenient;
};

enum finding {
    FOUND_NONE,
    FOUND_UNSURE, /* it gave up */
    FOUND_HARD,   /* room, but only such as the manual says may be missed */
    FOUND_ROOM,
};

enum finding search_room(struct world *world, struct query query);

/* Whether it finds room that must not be missed. What may be is counted. */
bool search_insists(struct world *world, struct query query, enum lapse lapse);
