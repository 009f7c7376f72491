/* What keeps a waiting job out of the queue: the jobs that it comes after, and its array's limit.
 *
 * An array is jobs with consecutive ids that differ only in their index. It is named "a" and the id
 * of its first job. A job comes only after lower ids, so there is no cycle, and all that is not
 * stored here is derived as jobs are restored in order. */
#pragma once

#include "base/array.h"
#include "base/map.h"
#include "wire/msgpack.h"

struct job;
struct scheduler;

/* One job, or the array that begins with it. */
struct after_target {
    int64_t id;
    bool is_array;
};

/* What waits for a job or an array. By id, since one that is cancelled may be forgotten first. */
struct after_followers {
    ARRAY(int64_t) ids;
};

struct job_array {
    int64_t id;
    int64_t size;
    int64_t live;             /* jobs that have not ended */
    int64_t admitted;         /* those of them that its limit lets in, which are the first */
    int64_t next;             /* the id from which to look for another to let in */
    const struct job *spoilt; /* the first to end without being done, or NULL */
    struct after_followers followers;
};

/* A job's part. */
struct after {
    /* Stored. The submitter sets them. */
    ARRAY(struct after_target) targets;
    int64_t batch_id; /* the first of the jobs that it was submitted with; 0 if it came alone */
    int64_t array_id; /* 0 if it is in none */
    int64_t array_index;
    int64_t array_limit; /* 0 for none */

    /* Derived. */
    struct job_array *array;
    int64_t unmet;             /* targets that are not yet done */
    const struct job *spoiler; /* one that never will be, or NULL */
    bool is_over_limit;
    struct after_followers followers;
};

/* The scheduler's part. */
struct after_book {
    struct map arrays;       /* by id */
    ARRAY(struct job *) due; /* to be put in line, or cancelled */
};

static inline bool after_holds_back(const struct after *after)
{
    return after->unmet || after->is_over_limit;
}

/* The first of the jobs that were submitted with the one of that id. */
static inline int64_t after_first_id(const struct after *after, int64_t id)
{
    return after->batch_id ? after->batch_id : after->array_id ? after->array_id : id;
}

/* As a string: "12" or "a12". */
void after_put_target(struct buffer *out, struct after_target target);

/* NULL if there is none. */
struct job_array *after_find_array(const struct scheduler *scheduler, int64_t id);

/* For each job as it joins the scheduler. A target that is not there is taken to be done. */
void after_enter(struct scheduler *scheduler, struct job *job);

/* For a job that has just ended. It changes no job's state, so any loop may be under way. */
void after_note_end(struct scheduler *scheduler, struct job *job);

/* Acts on the ends that have been noted, and on those that follow from them. Returns whether any
 * job has joined the queue. */
bool after_settle(struct scheduler *scheduler);

/* For the jobs from that id on, which have just been submitted together: if one was refused, the
 * rest are cancelled before any can start. */
void after_cancel_if_any_refused(struct scheduler *scheduler, int64_t first);

/* Appends what holds the job back. False if nothing does. */
bool after_explain(const struct scheduler *scheduler, const struct job *job, struct buffer *out);

/* The stored part: into a job's submission, from that, from another job, and for users. */
void after_encode(const struct after *after, struct msgpack_open map);
void after_decode(struct after *after, struct slice map);
void after_copy(struct after *copy, const struct after *original);
void after_describe(const struct after *after, struct msgpack_open map);

/* For a job that is about to be forgotten, with all the rest of its array. */
void after_forget(struct scheduler *scheduler, const struct job *job);

void after_free(struct after *after);
void after_book_free(struct after_book *book);
