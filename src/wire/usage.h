/* Counts the tokens of a reply as it passes, in pieces that may be split anywhere. It knows the
 * `usage` objects of OpenAI's and Anthropic's APIs, in whole replies and in streams. Zeroed, it has
 * seen nothing. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

struct usage {
    uint64_t input_tokens; /* the largest stated, since a stream's counts are running totals */
    uint64_t output_tokens;
    uint64_t events;          /* of a stream, but for its [DONE] */
    uint64_t unstated_events; /* those since the last statement */
    bool is_stated;
    struct buffer carried; /* the start of something that the last piece cut short */
};

void usage_read(struct usage *usage, struct slice piece);
void usage_free(struct usage *usage);

/* The size of the server-sent event that `text` starts with, or 0 if it is not whole. */
size_t usage_event_size(struct slice text);

/* Whether an event is the one that `include_usage` adds: it has usage, and no choices. */
bool usage_is_extra_event(struct slice event);
