/* The tree of consumers. Work belongs to its leaves. */
#pragma once

#include <stdint.h>

#include "base/array.h"
#include "base/error.h"
#include "base/slice.h"

#define CONSUMER_DEFAULT_PATH "/default"

struct consumer {
    char *path; /* "/" for the root */
    struct consumer *parent;
    ARRAY(struct consumer *) children;
    int64_t grace_ms; /* from the stop signal to the kill */
};

/* Holds the root and /default. */
struct consumer_tree *consumer_tree_create(void);
void consumer_tree_destroy(struct consumer_tree *tree);

/* The consumer at `path`, added with any missing parents. Fails for a malformed path. */
struct consumer *consumer_tree_add(struct consumer_tree *tree, struct slice path,
                                   struct error *error);

/* The leaf at `path`. The error suggests the nearest path, or names a leaf below an inner one. */
const struct consumer *consumer_tree_leaf(const struct consumer_tree *tree, struct slice path,
                                          struct error *error);
