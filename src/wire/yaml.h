/* YAML and JSON files as trees that remember where each node was written.
 *
 * Aliases and `<<` are resolved, and keys are unique text. Scalars stay text, so `no`, `010` and
 * `1.10` mean whatever the field that reads them says. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

enum {
    YAML_MAX_BYTES = 64 << 20,
    YAML_MAX_DEPTH = 64,
    YAML_MAX_ALIASED_NODES = 1000000,
};

enum yaml_kind {
    YAML_EMPTY, /* nothing, `~` or `null` */
    YAML_TEXT,
    YAML_LIST,
    YAML_MAP,
};

struct yaml_pair {
    const struct yaml_node *key; /* text */
    const struct yaml_node *value;
};

struct yaml_node {
    uint8_t kind;          /* an enum yaml_kind */
    bool quoted;           /* not a plain scalar */
    uint32_t line, column; /* from 1; columns count characters */
    uint32_t count;        /* of bytes, items or pairs */
    union {
        const char *text; /* UTF-8, with no NUL but the last */
        const struct yaml_node *const *items;
        const struct yaml_pair *pairs; /* in the file's order, after those that `<<` brought */
    };
};

/* Declares `pair`, each pair of a map in turn. Other nodes have none. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define YAML_EACH(pair, map)                                                                       \
    for (const struct yaml_pair *pair = (map)->pairs;                                              \
         (map)->kind == YAML_MAP && (map)->count && pair < (map)->pairs + (map)->count; pair++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Errors start with NAME:LINE:COLUMN, and quote no value. */
struct yaml_tree *yaml_tree_read(const char *name, struct slice bytes, struct error *error);
void yaml_tree_destroy(struct yaml_tree *tree);

/* The documents that are not empty. */
const struct yaml_node *const *yaml_tree_documents(const struct yaml_tree *tree, size_t *count);

/* The pair with that key, by linear search. NULL if there is none, or `map` is not a map. */
const struct yaml_pair *yaml_find(const struct yaml_node *map, const char *key);

/* The empty slice for a node that is not text. */
static inline struct slice yaml_slice(const struct yaml_node *node)
{
    return node->kind == YAML_TEXT ? (struct slice){node->text, node->count} : SLICE("");
}
