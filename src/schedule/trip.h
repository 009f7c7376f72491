/* A job's stay at a peer cluster.
 *
 *     at home ---> abroad ---> ended as it did there
 *        ^           |
 *        +-----------+  the peer would not start it, or was given up
 *
 * To the rest of the scheduler a job abroad is waiting, but stands in no line and has no limit of
 * time. Its departure is on disk before the peer hears of it, and it comes home only on the peer's
 * word that it never started, or with a reason that says it may have. */
#pragma once

#include "schedule/scheduler.h"

struct trip {
    /* Stored. */
    char *peer;      /* NULL while it is at home */
    int64_t number;  /* of its departures */
    int64_t mark;    /* the peer's last job id before this one could have been made */
    bool will_queue; /* it has gone to wait there */
    bool is_cancelled;
    enum stop_mode stop_mode;
    struct buffer news; /* the peer's last description of it; empty until there is one */

    /* Not stored. The sets have a bit for each peer, by its place in the settings. */
    bool is_out_of_reach;
    bool is_unwanted;  /* no peer could ever run it */
    bool is_asking;    /* a peer is considering it */
    uint64_t declined; /* since it last asked them all */
    uint64_t hopeless; /* those of them that never could */
    uint64_t unsure;   /* and those that could not say */
    int64_t ask_at_ms;
    int64_t rest_ms; /* the last, after all had declined */
    char *remark;    /* why the last peer declined; or NULL */
};

void trip_destroy(struct trip *trip);

/* The job's, which is made if it has none. */
struct trip *trip_of(struct job *job);

void trip_forget_offers(struct trip *trip);

/* Where it is, or where it ended; NULL for here. */
static inline const char *trip_peer(const struct job *job)
{
    return job->trip ? job->trip->peer : NULL;
}

/* Whether the policy, and its own nature, let it leave. One that came from a peer never does. */
bool trip_is_allowed(const struct governance *governance, const struct job *job);

/* Whether a job that no host here could run should wait for the peers' word. */
bool trip_gives_hope(const struct governance *governance, const struct job *job);

/* Precondition: it waits at home, and holds nothing. */
void trip_depart(struct scheduler *scheduler, struct job *job, const char *peer, int64_t mark,
                 bool will_queue, int64_t now_ms);

/* Each of these four is for a job abroad that has not ended. The first takes a job_describe(). */
void trip_hear(struct scheduler *scheduler, struct job *job, struct slice news, int64_t now_ms);
void trip_cancel(struct scheduler *scheduler, struct job *job, enum stop_mode mode);

/* The peer vouches that it has never had the job. */
void trip_turn_back(struct scheduler *scheduler, struct job *job, const char *why, int64_t now_ms);

/* Its fate is unknown. With `may_requeue`, and if its request allows that, it runs again. */
void trip_give_up(struct scheduler *scheduler, struct job *job, const char *why, bool may_requeue,
                  int64_t now_ms);

/* For a job at home: refuses it unless something else here gives it hope. */
void trip_despair(struct scheduler *scheduler, struct job *job, int64_t now_ms);

/* At the peer: kills a job that its origin has given up. */
void trip_disown(struct scheduler *scheduler, struct job *job, int64_t now_ms);

/* At the peer: refuses one that has never started, and is no longer welcome. */
void trip_turn_away(struct scheduler *scheduler, struct job *job, int64_t now_ms);

/* As users see it, wherever it is. */
enum job_state trip_shown_state(const struct job *job);
int64_t trip_shown_attempt(const struct job *job);
int64_t trip_shown_start_ms(const struct job *job);

/* Appends how it fares abroad. */
void trip_explain(const struct job *job, struct buffer *out);

/* Into the map of a job's outcome, and from that. */
void trip_encode(const struct trip *trip, struct msgpack_open map);
struct trip *trip_decode(struct slice map);
