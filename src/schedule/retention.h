/* The table of jobs, and the forgetting of those that have ended.
 *
 * Jobs that were submitted together are forgotten together, once the last of them has ended, so an
 * array or a batch is always whole. None is forgotten within a minute of that, unless `keep_for` is
 * shorter, since its client may yet ask for its end or repeat its submission. */
#pragma once

#include "base/heap.h"
#include "base/map.h"

struct job;
struct scheduler;

/* Jobs that were submitted together. Their ids are consecutive. */
struct folder {
    int32_t size;
    int32_t live;
    int64_t ended_at_ms; /* the latest of its jobs' ends... */
    int64_t noted_at_ms; /* ...and when this scheduler learned of that */
    bool is_queued;
};

/* What one consumer's forgotten jobs had suffered. */
struct setbacks {
    char *consumer;
    int64_t evictions;
    int64_t shrinks;
};

/* Zeroed, it is empty. */
struct retention {
    /* The caller's to set: all who waited for an end that was noted before this have been told. */
    int64_t told_until_ms;
    struct map setbacks; /* by consumer; since the scheduler began */

    /* The rest is private. */
    struct heap queue; /* the first jobs of folders that have ended, by when */
    int64_t ended_count;
    int64_t swept_at_ms;
};

typedef void retention_forget_fn(void *context, const struct scheduler *scheduler, int64_t first,
                                 int64_t count);

/* Forgets some of what the governance no longer keeps, and tells `forget` of each run of ids. Its
 * cost goes by what it forgets. Precondition: a cycle has just run, and its effects have been
 * taken. */
void retention_sweep(struct scheduler *scheduler, int64_t now_ms, retention_forget_fn *forget,
                     void *context);

/* The rest is private to the scheduler. */

/* Takes over a job whose id is above all before it. */
void retention_add(struct scheduler *scheduler, struct job *job);
void retention_note_end(struct scheduler *scheduler, const struct job *job);
void retention_free(struct scheduler *scheduler);
