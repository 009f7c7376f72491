/* Finds policies that no capacity could honour. */
#pragma once

#include "govern/consumer.h"

/* Checks the whole tree's policy under one plan and in one group. On failure *fault is the amount
 * to change. A percentage is never weighed against an absolute amount, since that depends on the
 * capacity. */
bool contradiction_check(const struct consumer_tree *tree, const struct schema *schema,
                         uint32_t plan, uint32_t group, struct amount *fault, struct error *error);
