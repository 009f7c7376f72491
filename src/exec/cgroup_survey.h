/* Finds where this process may make cgroups, and with which controllers, by trying.
 *
 * The base is its own cgroup, or a configured one. Version 2 lets a cgroup have processes or give
 * controllers to its children, but not both. So if the base was delegated to this process, and
 * holds no other, the process moves itself to a leaf. No other base is ever written to. */
#pragma once

#include "config/execution.h"
#include "exec/cgroup.h"

#define CGROUP_AGENT_LEAF "tutti-agent"

struct cgroup_survey {
    struct cgroup tree;
    char *faults[CGROUP_CONTROLLERS]; /* for one that the tree lacks: the cause and the fix */
};

/* `name` is the tree's. */
struct cgroup_survey cgroup_survey(const struct execution *execution, const char *name);
void cgroup_survey_free(struct cgroup_survey *survey);
