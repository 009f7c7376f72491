/* A job: a request, and the state of its latest attempt.
 *
 *              +---------------------------------+  its host was lost
 *              v                                 |
 *     ---> waiting ---> running ---> stopping ---+---> done, failed, cancelled
 *              |           |                           ^
 *              |           +---------------------------+
 *              +---> refused, cancelled
 *
 * It holds capacity exactly while it is running or stopping. */
#pragma once

#include "govern/queue.h"
#include "request/request.h"
#include "schedule/allocation.h"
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

struct job {
    int64_t id;
    struct request request;
    char *submission_key;      /* the client's, which makes a repeat harmless; or NULL */
    struct buffer environment; /* sealed; empty once the job has ended */

    /* The stored outcome. Times are since the epoch, and 0 for what has not happened. */
    enum job_state state;
    enum job_state verdict; /* while stopping: the state that it will then take */
    char *reason;           /* NULL while there is nothing to say */
    int64_t exit_code;
    int64_t attempt; /* 0 until it first starts */
    int64_t submitted_at_ms;
    int64_t started_at_ms;
    int64_t ended_at_ms;
    struct allocation allocation;

    /* Derived. */
    struct ticket ticket;  /* in the queue while waiting, and the active list while it holds */
    struct resreq *resreq; /* compiled when first needed */
    bool unvetted;         /* it came when too few hosts were known to say if it could ever run */
};

struct job *job_create(void);
void job_destroy(struct job *job);

const char *job_state_name(enum job_state state);

static inline bool job_is_active(const struct job *job)
{
    return job->state == JOB_RUNNING || job->state == JOB_STOPPING;
}

static inline bool job_has_ended(const struct job *job)
{
    return job->state >= JOB_DONE;
}

/* The path of its consumer. */
const char *job_consumer(const struct job *job);

/* A job is stored as what was submitted, which never changes, and its outcome, which does. */
void job_encode_submission(const struct job *job, struct buffer *out);
void job_encode_outcome(const struct job *job, struct buffer *out);
bool job_decode_submission(struct job *job, struct slice record, struct error *error);
bool job_decode_outcome(struct job *job, struct slice record, struct fleet *fleet, int64_t now_ms,
                        struct error *error);

/* As users see it. Returns the map, for more. */
struct msgpack_open job_describe(const struct job *job, const char *reason, struct buffer *out);
