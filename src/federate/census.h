/* Use, summed over the clusters that share one consumer tree. Each tells the others of its own:
 *
 *     [[GROUP, LEAF, GPU, CPU, MEM], ...]        for the leaves that have any
 *
 * govern/terms.c takes what the others use from a consumer's `own` and its cap. */
#pragma once

#include "schedule/scheduler.h"

void census_encode(const struct scheduler *scheduler, struct buffer *out);

struct census_return {
    struct slice use;
    bool is_ahead; /* where two have together passed a cap, the one that is not ahead gives way */
};

/* Replaces all that is known of use elsewhere. Groups and leaves that are not known here are passed
 * over. Returns whether a cycle should follow. */
bool census_enter(struct scheduler *scheduler, const struct census_return *returns, size_t count,
                  int64_t now_ms);
