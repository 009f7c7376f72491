/* What happens in a scenario: the jobs that arrive, and the events. Times are since its start. */
#pragma once

#include "base/arena.h"
#include "govern/governance.h"
#include "request/indexes.h"
#include "request/request.h"
#include "wire/yaml.h"

#define SCENARIO_NEVER INT64_MAX
#define SCENARIO_LONGEST_MS (36500 * PLAN_DAY_MS)

enum {
    SCENARIO_MAX_JOBS = 1000000, /* copies included */
};

/* One entry under `jobs`. */
struct scenario_job {
    struct request request;
    int64_t at_ms;
    int64_t copies;
    bool is_numbered; /* it states `copies` or `array`, so they are named NAME.0, NAME.1, ... */
    struct indexes indexes; /* of its copies, if it is an array */
    ARRAY(size_t) before;   /* the entries that it comes after */
    size_t turn;            /* among those that arrive at once: the file's order, but for those */
    int64_t every_ms;
    int64_t runs_for_ms; /* or SCENARIO_NEVER */
    int64_t stops_in_ms;
    const struct yaml_node *node;
};

enum scenario_state {
    SCENARIO_AS_IT_WAS,
    SCENARIO_UP,
    SCENARIO_DOWN,
    SCENARIO_DRAINED,
    SCENARIO_UNDRAINED,
};

struct scenario_value {
    resource_id resource;
    struct value value;
};

/* Exactly one of `hosts`, `cancel` and `consumers` is not empty. */
struct scenario_event {
    int64_t at_ms;
    size_t number;         /* in the file */
    ARRAY(uint32_t) hosts; /* rows */
    enum scenario_state state;
    int64_t deadline_ms; /* of a drain, from the event; or SCENARIO_NEVER */
    ARRAY(struct scenario_value) values;
    const struct yaml_node *cancel;    /* the name of a job, or of one copy */
    const struct yaml_node *consumers; /* for scenario_policy_next() */
};

struct scenario {
    bool is_stated;   /* the file has any of a scenario's sections */
    int64_t start_ms; /* after Monday 00:00 */
    int64_t until_ms; /* inclusive; or SCENARIO_NEVER */
    int64_t job_count;
    ARRAY(struct scenario_job) jobs;     /* in the file's order */
    ARRAY(struct scenario_event) events; /* by time, and then in the file's order */

    /* The file, which the nodes above are in. It is kept only if `is_stated`. */
    const char *path;
    struct yaml_tree *tree;
    const struct yaml_node *root;
};

void scenario_free(struct scenario *scenario);

static inline int64_t scenario_arrival_ms(const struct scenario_job *job, int64_t copy)
{
    return job->at_ms + copy * job->every_ms;
}

/* The caller frees it. */
char *scenario_copy_name(const struct scenario_job *job, int64_t copy);

struct config;

/* The governance from one `consumers` event to the next. Each is made from the one before when it
 * is needed, so a run holds two at most, however many events there are. */
struct scenario_policy {
    struct governance governance; /* its groups and rules are the configuration's */
    ARRAY(struct yaml_pair) consumers;
    struct arena arena;
};

/* `before` is NULL for the first such event. This fails only while the file is being read. */
struct scenario_policy *scenario_policy_next(const struct config *config,
                                             const struct scenario_policy *before,
                                             const struct scenario_event *event,
                                             struct error *error);
void scenario_policy_destroy(struct scenario_policy *policy);
