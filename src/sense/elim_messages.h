/* Copies an ELIM's standard error to the log, a bounded number of lines a minute. */
#pragma once

#include <stdint.h>

#include "base/slice.h"

/* Set `path` and zero the rest. */
struct elim_messages {
    const char *path;
    char line[400]; /* the rest of a longer one is dropped */
    size_t size;
    int64_t window_start_ms;
    size_t window_lines;
};

void elim_messages_take(struct elim_messages *messages, struct slice bytes, int64_t now_ms);
