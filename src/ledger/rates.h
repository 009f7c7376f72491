/* The two things about running work that change under it: its host's price, and how much of its
 * GPUs is owned. Each is a dial, which exists, and is stored, while some member is using it.
 *
 * Ownership goes by branches: a consumer in a group. GPUs in use flow up the tree. Each branch
 * covers what it can with its `own`, and passes the excess on. What reaches the root is borrowed.
 *
 *     /research     own 8    inflow 4 + 2    excess 2    its dial turns at 4/6
 *       /vision     own 4    inflow 8        excess 4    at 4/8, plus 4/8 of its parent's
 *       /speech     own 0    inflow 2        excess 2    at 0, plus all of its parent's
 *
 * So a branch's dial counts the owned milliseconds of each GPU that flows into it, and a start or
 * an end resets only the dials on one path, however many siblings it affects. */
#pragma once

#include "base/map.h"
#include "ledger/dial.h"
#include "ledger/sink.h"
#include "schedule/scheduler.h"

#define RATES_TARIFF_PREFIX LEDGER_PREFIX "price/"
#define RATES_BRANCH_PREFIX LEDGER_PREFIX "owned/"

/* What both kinds have. All but `users` is private. */
struct rate {
    char *key; /* in the store */
    int64_t users;
    int64_t needed_from_ms;
    bool is_listed; /* among the changed */
    bool is_stored;
    bool is_unsaved;
};

struct tariff {
    struct rate rate; /* its users are members */
    const char *host;
    struct dial cost;   /* the price for an hour, times milliseconds */
    struct dial priced; /* milliseconds in which it had a price */
};

struct branch {
    struct rate rate; /* its users are thousandths of GPUs, those below it too */
    char *group;
    char *path;
    struct branch *parent; /* NULL below the root, whose `own` is only the sum of the others' */
    int64_t own;
    int64_t inflow;
    int64_t excess;
    struct dial owned;
};

/* With the policy, all that `own` in a group depends on. */
struct group_basis {
    uint32_t plan;
    int64_t gpu_milli;
    bool is_settling;
};

/* Zeroed, it is empty. */
struct rates {
    struct map tariffs; /* by host */
    struct map branches;
    ARRAY(struct tariff *) changed_tariffs;
    ARRAY(struct branch *) changed_branches;
    const struct governance *governance; /* at the last save; only ever compared */
    ARRAY(struct group_basis) bases;
};

void rates_free(struct rates *rates);

/* Each is added if it is new. It lasts until a rates_save() that finds it without users. */
struct tariff *rates_tariff(struct rates *rates, struct slice host);
struct branch *rates_branch(struct rates *rates, struct slice group, struct slice path);

/* A negative amount leaves. The dials follow at the next rates_save(). */
void rates_use_tariff(struct rates *rates, struct tariff *tariff, int64_t members);
void rates_use_branch(struct rates *rates, struct branch *branch, int64_t gpu_milli);

/* Sets the dials by the scheduler's state after a cycle, and writes those that changed. It looks at
 * all of them only if the policy, a plan or a group's size is new. Prices come with a policy. */
void rates_save(struct rates *rates, const struct scheduler *scheduler, int64_t now_ms,
                struct ledger_sink sink);

/* To drop old readings: say from when each member needs its dials, and then forget the rest. */
void rates_need(struct tariff *tariff, struct branch *branch, int64_t from_ms);
void rates_forget(struct rates *rates);

/* Each takes a stored record. False if it is malformed. */
bool rates_restore_tariff(struct rates *rates, struct slice record);
bool rates_restore_branch(struct rates *rates, struct slice record);
