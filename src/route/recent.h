/* The blocks that were sent to each instance in the last few seconds. An engine's events tell of a
 * prompt only once it has been scheduled, which is too late for a burst of requests that share it.
 *
 * Its memory is fixed, and a newer block may take an older one's place. Any thread may call it. */
#pragma once

#include "route/prompt.h"

enum {
    RECENT_US = 3000000
};

struct recent *recent_create(void);
void recent_destroy(struct recent *recent);

void recent_insert(struct recent *recent, uint32_t row, const struct route_prompt *prompt,
                   int64_t now_us);

/* How many of the prompt's first `most` blocks the row was sent. */
uint16_t recent_match(const struct recent *recent, uint32_t row, const struct route_prompt *prompt,
                      uint16_t most, int64_t now_us);
