/* What each job has held, waited for and lost in a run, kept from the changes of its state. Times
 * here are the scheduler's. */
#pragma once

#include "base/map.h"
#include "schedule/scheduler.h"

/* Hours of whole GPUs and CPUs, and of bytes. */
struct hours {
    double of[ASSET_COUNT];
};

struct diary_consumer {
    char *path;
    uint32_t index;
};

struct diary_job {
    uint32_t consumer;
    uint32_t group; /* where it runs; or as it waits, the first where it could */
    enum job_state state;
    int64_t since_ms;
    struct assets amount; /* that it holds, or waits for */
    int64_t evictions;
    int64_t shrinks;
    int64_t waited_ms;
    struct hours used;
    struct hours lost;    /* the part of that in attempts that were evicted or lost */
    struct hours attempt; /* and in the latest */
    bool is_doomed;       /* that one has been evicted */
    uint64_t seen_in;
};

enum diary_kind {
    DIARY_HELD,
    DIARY_WAITING,
    DIARY_CAPACITY,
    DIARY_EVICTION, /* or a shrink, of a job that held so much */
};

/* One step up or down in a group. */
struct diary_change {
    int64_t at_ms;
    int64_t milli[2]; /* by ASSET_GPU and ASSET_CPU */
    uint32_t consumer;
    uint16_t group;
    uint8_t kind; /* an enum diary_kind */
};

struct diary_group {
    struct assets capacity;
    int64_t since_ms;
    struct hours offered;
    struct hours used;
};

struct diary {
    ARRAY(struct diary_job) jobs; /* by id, from 1 */
    ARRAY(struct diary_consumer *) consumers;
    struct map consumers_by_path;
    ARRAY(struct diary_group) groups;
    bool keeps_changes;
    ARRAY(struct diary_change) changes; /* by time */
    uint64_t batch;
    int64_t ended_count; /* of jobs */
};

void diary_init(struct diary *diary, size_t group_count, bool keeps_changes);
void diary_free(struct diary *diary);

/* Looks at the jobs that the scheduler's effects say have changed. */
void diary_effects(struct diary *diary, const struct scheduler *scheduler, int64_t now_ms);

/* Looks at the groups' capacity, as a cycle has left it. */
void diary_capacity(struct diary *diary, const struct scheduler *scheduler, int64_t now_ms);

/* Counts what is still held, awaited and offered up to the end. */
void diary_finish(struct diary *diary, int64_t end_ms);

static inline void hours_add(struct hours *sum, const struct hours *part)
{
    ASSET_EACH (asset)
        sum->of[asset] += part->of[asset];
}
