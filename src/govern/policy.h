/* What a consumer may use in one group. */
#pragma once

#include "govern/amount.h"

/* As a plan or a group: whichever it is, or none. */
#define POLICY_ANY UINT32_MAX

/* Those with amounts come first. */
enum policy_key {
    POLICY_OWN,
    POLICY_LEND,
    POLICY_BORROW,
    POLICY_LIMIT,
    POLICY_UNPREEMPTIBLE,
    POLICY_PRIORITY,
    POLICY_SHARE,
    POLICY_GRACE,
    POLICY_MIN_RUNTIME,
    POLICY_KEY_COUNT,
};

struct policy {
    unsigned stated; /* a bit for each key; the others' values are zero */
    struct amounts own, lend, borrow, limit, unpreemptible;
    int64_t priority;
    int64_t share_milli;
    int64_t grace_ms;
    int64_t min_runtime_ms;
};

static inline bool policy_states(const struct policy *policy, enum policy_key key)
{
    return policy->stated & 1U << key;
}
