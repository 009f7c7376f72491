/* The tree of consumers. Work belongs to its leaves. */
#pragma once

#include <stdint.h>

#include "base/array.h"
#include "base/error.h"
#include "base/slice.h"
#include "govern/policy.h"

#define CONSUMER_DEFAULT_PATH "/default"

enum {
    CONSUMER_DEFAULT_GRACE_MS = 30000,
    CONSUMER_MAX_PATH_BYTES = 1000,
    CONSUMER_MAX_COUNT = 1000000,
};

struct consumer_override {
    uint32_t group; /* its index */
    struct policy policy;
};

struct consumer {
    char *path; /* "/" for the root */
    struct consumer *parent;
    ARRAY(struct consumer *) children;
    int64_t grace_ms;     /* from the stop signal to the kill: its own, or else its parent's */
    struct policy policy; /* in every group */
    ARRAY(struct consumer_override) overrides;
};

/* Holds the root and /default. */
struct consumer_tree *consumer_tree_create(void);
void consumer_tree_destroy(struct consumer_tree *tree);

struct consumer *consumer_tree_root(const struct consumer_tree *tree);

/* The consumer at `path`, added with any missing parents. Fails for a malformed path. */
struct consumer *consumer_tree_add(struct consumer_tree *tree, struct slice path,
                                   struct error *error);

/* The leaf at `path`. The error suggests the nearest path, or names a leaf below an inner one. */
const struct consumer *consumer_tree_leaf(const struct consumer_tree *tree, struct slice path,
                                          struct error *error);

/* Sets each consumer's `grace_ms`, once the policies are in place. */
void consumer_tree_settle(struct consumer_tree *tree);

/* The policy whose `key` holds in the group: an override that states it, or else the general one.
 */
const struct policy *consumer_policy(const struct consumer *consumer, uint32_t group,
                                     enum policy_key key);
