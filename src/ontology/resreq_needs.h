/* The sections of a resReq that neither select nor order, checked and ready for placement. */
#pragma once

#include "base/array.h"
#include "ontology/resreq.h"

enum resreq_scope {
    RESREQ_PER_DEFAULT,
    RESREQ_PER_JOB,
    RESREQ_PER_HOST,
    RESREQ_PER_TASK,
};

struct resreq_usage {
    resource_id resource; /* consumable, and once in its option */
    double amount;        /* in the resource's unit */
    enum resreq_scope scope;
    int64_t duration_ms; /* 0 for the whole job */
    bool decays;         /* to nothing over the duration */
};

/* One of the alternatives of `rusage`. */
struct resreq_option {
    ARRAY(struct resreq_usage) usages;
};

enum resreq_span_kind {
    RESREQ_SPAN_ANY,
    RESREQ_SPAN_ONE_HOST,
    RESREQ_SPAN_TILE,   /* `count` members on each host; 0 for as many as it holds */
    RESREQ_SPAN_BLOCK,  /* a multiple of `count` on each host */
    RESREQ_SPAN_STRIPE, /* spread evenly, at most `count` on each host unless that is 0 */
};

/* The tile for the hosts of one type or model. */
struct resreq_tile {
    const char *name;
    uint32_t count;
};

struct resreq_span {
    enum resreq_span_kind kind;
    uint32_t count;
    ARRAY(struct resreq_tile) tiles;
};

enum resreq_preference {
    RESREQ_PREFER_CONFIG,
    RESREQ_PREFER_MINAVAIL,
    RESREQ_PREFER_MAXAVAIL,
    RESREQ_PREFER_BESTFIT,
};

/* `cu`: a compute unit is the hosts that agree on a static string, such as `rack`. */
struct resreq_units {
    bool stated;
    resource_id type;
    enum resreq_preference preference;
    uint32_t most_units;   /* or 0 */
    uint32_t usable_slots; /* or 0 */
    bool balance;
    bool exclusive;
};

/* From the widest to the narrowest. */
enum resreq_level {
    RESREQ_LEVEL_NONE,
    RESREQ_LEVEL_NUMA,
    RESREQ_LEVEL_SOCKET,
    RESREQ_LEVEL_CORE,
    RESREQ_LEVEL_THREAD,
};

enum resreq_exclusion {
    RESREQ_EXCLUDE_ALLJOBS,
    RESREQ_EXCLUDE_INTASK,
    RESREQ_EXCLUDE_INJOB,
};

enum resreq_membind {
    RESREQ_MEMBIND_NONE,
    RESREQ_MEMBIND_LOCALONLY,
    RESREQ_MEMBIND_LOCALPREFER,
};

enum resreq_distribution {
    RESREQ_DISTRIBUTE_ANY,
    RESREQ_DISTRIBUTE_PACK,
    RESREQ_DISTRIBUTE_BALANCE,
};

/* A member takes `repeats` times `count` units. */
struct resreq_affinity {
    enum resreq_level unit; /* NONE if there is no such section */
    uint32_t count;
    uint32_t repeats;
    enum resreq_level same;
    enum resreq_level exclusive;
    unsigned exclusions; /* a bit for each enum resreq_exclusion */
    enum resreq_level cpubind;
    enum resreq_membind membind;
    enum resreq_distribution distribution;
    enum resreq_level pack_level; /* as in pack(numa=1) */
};

enum resreq_form {
    RESREQ_SIMPLE,
    RESREQ_COMPOUND,    /* N*{...} + M*{...}; each term is simple */
    RESREQ_ALTERNATIVE, /* {...} || {...}@10; each term is simple or compound */
};

struct resreq_term {
    struct resreq *resreq;
    uint32_t members; /* of a compound's term; 0 for all the rest */
    int64_t delay_ms; /* how long to wait before trying this alternative */
};

struct resreq_needs {
    ARRAY(struct resreq_option) rusage; /* the first that fits is taken */
    struct resreq_span span;
    ARRAY(resource_id) same;
    struct resreq_units cu;
    struct resreq_affinity affinity;
    enum resreq_form form;
    ARRAY(struct resreq_term) terms;
};

const struct resreq_needs *resreq_needs(const struct resreq *resreq);
