/* Stands in for agent/members, with the supervisor and the shims under it. A member outlives its
 * agent, but not its host's power, and keeps a record of its own that the promises are judged by.
 */
#pragma once

#include "hosts.h"
#include "schedule/report.h"

enum run_phase {
    RUN_HELD, /* its lease had run out as it was launched, and it waits for a new one */
    RUN_WORKING,
    RUN_STOPPING,
    RUN_DYING, /* it has been sent SIGKILL */
    RUN_OVER,
};

/* One member of one attempt. */
struct run {
    struct member_id id;
    struct host *host;
    struct submission *submission;
    uint32_t cpus, gpus; /* masks */
    enum run_phase phase;
    bool has_started;
    bool has_finished; /* its work, whether well or not */
    bool is_known;     /* its claim is on the host's disk */
    struct member_report report;

    /* The rest is private. */
    struct member_report ending; /* what it will say... */
    int64_t ends_at_us;          /* ...and when */
    int64_t stop_after_us, kill_after_us, contact_us;
    struct event *next;
};

typedef ARRAY(struct run *) run_array;

/* All that have been launched, anywhere. */
const run_array *runs_all(void);
void runs_end(void);

static inline bool run_is_alive(const struct run *run)
{
    return run->has_started && run->phase != RUN_OVER;
}

/* From now on only an order will end it. */
void run_prolong(struct run *run);

/* What had not been synced may be lost too. */
void runs_lose_power(struct host *host);

#define RUN_FORMAT "member %" PRId64 ".%" PRId64 ".%" PRId64
#define RUN_ARGS(run) (run)->id.job, (run)->id.attempt, (run)->id.rank
