/* The tree of consumers. Work belongs to its leaves. */
#pragma once

#include <stdint.h>

#include "base/array.h"
#include "base/error.h"
#include "base/slice.h"
#include "govern/allowance.h"
#include "govern/policy.h"

#define CONSUMER_DEFAULT_PATH "/default"

enum {
    CONSUMER_DEFAULT_GRACE_MS = 30000,
    CONSUMER_MAX_PATH_BYTES = 1000,
    CONSUMER_MAX_COUNT = 1000000,
};

struct consumer_override {
    uint32_t plan; /* these two are indexes, or POLICY_ANY */
    uint32_t group;
    struct policy policy;
};

struct consumer {
    char *path; /* "/" for the root */
    struct consumer *parent;
    ARRAY(struct consumer *) children;
    uint32_t index; /* in the tree; a parent's is lower */
    uint64_t purse; /* stands for the nearest budget in cloud.consumers that covers it; or 0 */
    struct allowance allowance; /* with what it inherits, once the tree is settled */
    struct policy policy;       /* in every plan and group */
    ARRAY(struct consumer_override) overrides;
};

/* Holds the root and /default. */
struct consumer_tree *consumer_tree_create(void);
void consumer_tree_destroy(struct consumer_tree *tree);

struct consumer *consumer_tree_root(const struct consumer_tree *tree);

size_t consumer_tree_count(const struct consumer_tree *tree);
struct consumer *consumer_tree_at(const struct consumer_tree *tree, size_t index);

/* NULL if there is none. */
struct consumer *consumer_tree_find(const struct consumer_tree *tree, struct slice path);

/* The consumer at `path`, added with any missing parents. Fails for a malformed path. */
struct consumer *consumer_tree_add(struct consumer_tree *tree, struct slice path,
                                   struct error *error);

/* The leaf at `path`. The error suggests the nearest path, or names a leaf below an inner one. */
const struct consumer *consumer_tree_leaf(const struct consumer_tree *tree, struct slice path,
                                          struct error *error);

/* Gives a request that has a namespace but no consumer the one leaf whose path ends so. */
bool consumer_tree_resolve(const struct consumer_tree *tree, struct request *request,
                           struct error *error);

/* Hands the allowances down, once they have all been stated. */
void consumer_tree_settle(struct consumer_tree *tree);

/* The policy whose `key` holds under the plan and in the group. Of those that state it, the plan's
 * go before the others, and then the group's. */
const struct policy *consumer_policy(const struct consumer *consumer, uint32_t plan, uint32_t group,
                                     enum policy_key key);
