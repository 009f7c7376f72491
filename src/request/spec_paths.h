/* The sections that the fields' paths imply. Private to this folder. */
#pragma once

#include "request/spec_field.h"

/* A field, or a section with the first of its fields. The path is the start of that field's. */
struct spec_branch {
    const struct spec_field *field;
    struct slice path;
    struct slice key;
};

/* Declares `child`, each branch directly below `parent`. A zeroed branch is the root. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define SPEC_EACH_CHILD(child, parent)                                                             \
    for (struct spec_branch child = {0}; spec_next_child(parent, &child);)
/* NOLINTEND(bugprone-macro-parentheses) */

bool spec_next_child(struct spec_branch parent, struct spec_branch *child);

static inline bool spec_branch_is_field(struct spec_branch branch)
{
    return branch.field && !branch.field->path[branch.path.size];
}
