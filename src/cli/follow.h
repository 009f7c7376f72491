/* Follows a job to its end, across its attempts and across restarts of the broker. */
#pragma once

#include "cli/console.h"
#include "cli/session.h"

struct follower {
    struct session *session;
    struct buffer job;       /* its latest description */
    bool shows_output;       /* on our own stdout and stderr */
    int64_t only_rank;       /* or -1 for all */
    int64_t only_attempt;    /* an earlier one, or 0 */
    struct console *console; /* for the job's input, or NULL; it is freed with the follower */
    /* The rest is private. */
    ARRAY(int64_t) offsets; /* by rank, in the attempt that `job` describes */
    bool output_ended;
    bool output_has_gap;
    bool misses_host;        /* the last output that was asked for is on one that is away */
    int64_t missed_since_ms; /* or 0 */
    bool has_told_of_host;
    unsigned interruptions;
    int last_signal;
    bool output_refused;
    bool output_dropped; /* the rest is not shown */
};

/* From now on, signals that would end this process stop the job instead: the first gently, and the
 * next at once, with no more output. So does the loss of our stdout or stderr. A third gives up. */
void follower_take_signals(struct follower *follower);

/* Waits out a broker that has gone, for at most `limit_ms`, or for ever if that is 0. Fails with
 * the error that it was given if that is not one of being unavailable. */
bool follower_reconnect(struct follower *follower, int64_t limit_ms, struct error *error);

/* Shows the output of one attempt, to its present end or with `follow` to the job's. */
bool follower_show(struct follower *follower, bool follow, struct error *error);

/* Returns the job's exit status, or COMMAND_FAILED. */
int follower_run(struct follower *follower, struct error *error);

void follower_free(struct follower *follower);
