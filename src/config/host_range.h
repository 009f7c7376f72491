/* Host names written together: gpu[01-16], n[1-3,7], r[1-4]n[1-8], or login,n[1-2]. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/slice.h"

/* Checks the syntax and counts the names, without making them. The count stops at UINT32_MAX. */
bool host_range_count(struct slice pattern, uint64_t *count, struct error *error);

/* Whether the name is among them, where `*` also stands for any run of characters. The pattern has
 * been counted. */
bool host_range_holds(struct slice pattern, struct slice name);

/* Calls `take` with each name in turn until it returns false. The pattern has been counted. */
bool host_range_expand(struct slice pattern, bool (*take)(void *context, struct slice name),
                       void *context);
