/* A job: a request, and the state of its latest attempt.
 *
 *              +---------------------------------+  it was evicted, or its host was lost
 *              v                                 |
 *     ---> waiting ---> running ---> stopping ---+---> done, failed, cancelled
 *              |           |                           ^
 *              |           +---------------------------+
 *              +---> refused, cancelled
 *
 * It uses capacity exactly while it is running or stopping. Room may be held for it as it waits. */
#pragma once

#include "request/request.h"
#include "schedule/after.h"
#include "schedule/allocation.h"
#include "schedule/attempts.h"
#include "schedule/retention.h"
#include "wire/msgpack.h"

enum job_state {
    JOB_WAITING,
    JOB_RUNNING,
    JOB_STOPPING,
    JOB_DONE,
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_REFUSED,
    JOB_STATE_COUNT,
};

enum {
    JOB_NO_EXIT_CODE = -1
};

/* For a job that is an instance of a service; else zero. The scheduler makes nothing of it. */
struct replica {
    int64_t service;
    int64_t generation;
    int64_t revision;
    int64_t number; /* with the port, only for a model server; its name ends in it */
    int64_t port;
};

/* See schedule/guests.h. */
struct guest {
    enum {
        GUEST_NONE,
        GUEST_PLACED,  /* it waits for tutti */
        GUEST_WATCHED, /* it waits for another scheduler, and meanwhile only counts as demand */
    } role;
    struct buffer record; /* which objects it stands for; the scheduler only stores it */
    /* These are not stored. */
    struct fence *fence;
    bool is_shielded;
};

/* For a job that a peer cluster has sent; else zero. The numbers are that cluster's. */
struct origin {
    char *cluster;
    int64_t job;
    int64_t array_id;
    int64_t array_index;
};

struct job {
    int64_t id;
    struct request request;
    char *user;                /* who submitted it, as the broker knows them; or NULL */
    char *submission_key;      /* the client's, which makes a repeat harmless; or NULL */
    struct buffer environment; /* sealed; empty once the job has ended */
    struct after after;
    struct replica replica;
    struct guest guest;
    struct origin origin;

    /* The stored outcome. Times are since the epoch, and 0 for what has not happened. */
    enum job_state state;
    enum job_state verdict; /* while stopping: the state that it will then take */
    char *reason;           /* NULL while there is nothing to say */
    char *setback;          /* its last eviction, or the last member that it shed; or NULL */
    char *group;            /* of its latest attempt, or NULL */
    char *held_group;       /* where room is held for it as it waits */
    int64_t evictions;
    int64_t shrinks;    /* members shed */
    int64_t evicted_by; /* the job that last evicted or shrank it, or 0 */
    bool was_lost;      /* its latest attempt ended with its host or GPU */
    int64_t exit_code;
    int64_t attempt; /* 0 until it first starts */
    int64_t submitted_at_ms;
    int64_t started_at_ms;
    int64_t ended_at_ms;
    struct allocation allocation;
    struct attempts requeued;
    struct trip *trip; /* NULL until it is first offered to a peer; see schedule/trip.h */

    /* Derived. */
    struct folder folder; /* in use if it is the first of those that were submitted together */
    struct list watch_link;
    const struct list *watched_in; /* the scheduler's list that that is in, or NULL */
    int64_t idle_since_ms;         /* its GPUs; INT64_MAX while they are not */
    int64_t last_end_ms;           /* of any of its members, whose reports may come in any order */
    bool is_unvetted;  /* it came when too few hosts were known to say if it could ever run */
    bool had_hope;     /* it was let wait though no known host could run it */
    bool is_finishing; /* a member has done its work */
    bool has_unsaved_holds;
};

struct job *job_create(void);
void job_destroy(struct job *job);

static inline struct job *job_of(const struct allocation *allocation)
{
    return CONTAINER_OF(allocation, struct job, allocation);
}

const char *job_state_name(enum job_state state);
bool job_parse_state(struct slice name, enum job_state *state);

static inline bool job_is_active(const struct job *job)
{
    return job->state == JOB_RUNNING || job->state == JOB_STOPPING;
}

/* See schedule/swap.h. One that is stopping does not count. */
static inline bool job_is_swapped(const struct job *job)
{
    return job->state == JOB_RUNNING && job->allocation.swap.husks.count;
}

/* When an active job last got its room. */
static inline int64_t job_placed_at_ms(const struct job *job)
{
    const struct swap *swap = &job->allocation.swap;
    return swap->turn && !swap->husks.count ? swap->turned_at_ms : job->started_at_ms;
}

static inline bool job_has_ended(const struct job *job)
{
    return job->state >= JOB_DONE;
}

/* The path of its consumer. */
const char *job_consumer(const struct job *job);

/* The host of a member of its latest attempt, or of an earlier one; NULL if that is not known. */
const char *job_host_of(const struct job *job, int64_t attempt, int64_t rank);

/* A job is stored as what was submitted, which never changes, and its outcome, which does. */
void job_encode_submission(const struct job *job, struct buffer *out);
void job_encode_outcome(const struct job *job, struct buffer *out);
bool job_decode_submission(struct job *job, struct slice record, struct error *error);
bool job_decode_outcome(struct job *job, struct slice record, struct fleet *fleet, int64_t now_ms,
                        struct error *error);

/* As users see it. Returns the map, for more. */
struct msgpack_open job_describe(const struct job *job, const char *reason, struct buffer *out);
