/* All that says who may use what. It never changes once it has been read. */
#pragma once

#include "govern/consumer.h"
#include "govern/group.h"
#include "govern/health.h"

#define PLAN_DAY_MS (INT64_C(24) * 60 * 60 * 1000)
#define PLAN_WEEK_MS (7 * PLAN_DAY_MS)

enum {
    PLAN_MAX_COUNT = 64,
    GOVERNANCE_MAX_ACCOUNTS = 1000000, /* consumers times groups */
};

/* A time of the week in which consumers' overrides for it hold. */
struct plan {
    const char *name;
    unsigned days;   /* on which it begins: a bit for each, from Monday */
    int64_t from_ms; /* after midnight */
    int64_t length_ms;
};

enum {
    GOVERNANCE_LOST_AFTER_MS = 10 * 60 * 1000,
    GOVERNANCE_KEEP_JOBS = 100000,
    GOVERNANCE_KEEP_ATTEMPTS = 1000000,
};

#define GOVERNANCE_KEEP_FOR_MS (30 * PLAN_DAY_MS)

struct governance {
    int64_t lost_after_ms;      /* how long a silent host's work is waited for */
    ARRAY(struct group) groups; /* the file's, then `default` */
    struct consumer_tree *consumers;
    ARRAY(struct plan) plans;
    ARRAY(resource_id) quotas;       /* the consumables that any policy has an amount of */
    int64_t half_life_ms;            /* of past use, in fair shares; 0 to forget it at once */
    ARRAY(const char *) overflowing; /* the consumers under which jobs may go to a peer */
    ARRAY(struct health_rule) health_rules;
    int64_t keep_for_ms;   /* how long a job that has ended is remembered... */
    int64_t keep_jobs;     /* ...and how many are */
    int64_t keep_attempts; /* that have ended, in the usage ledger */
};

/* Gives it the group `default` and the consumer /default. Names are borrowed. */
void governance_init(struct governance *governance);
void governance_free(struct governance *governance);

/* Its index. The error suggests the nearest name. */
bool governance_find_group(const struct governance *governance, struct slice name, uint32_t *group,
                           struct error *error);

/* Whether that consumer's work may go to a peer. */
bool governance_overflows(const struct governance *governance, const char *path);

/* The first plan that holds at a local time, in milliseconds since the epoch, or POLICY_ANY. Sets
 * how long it is until that may change, or INT64_MAX. */
uint32_t governance_plan_at(const struct governance *governance, int64_t local_ms,
                            int64_t *lasts_ms);
