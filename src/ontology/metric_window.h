/* The recent increase of some counters that are read together, such as a histogram's buckets.
 *
 * It keeps a checkpoint for each eighth of the window and measures from the oldest one inside it,
 * so its memory depends on neither the window's length nor how often it is fed. A zeroed window is
 * empty. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    METRIC_WINDOW_STEPS = 8,
    METRIC_WINDOW_SLOTS = METRIC_WINDOW_STEPS + 1
};

struct metric_window {
    double *rows; /* a ring of checkpoints, and after it the latest counters */
    int64_t taken_ms[METRIC_WINDOW_SLOTS];
    size_t first;
    size_t count;
    size_t width;
    uint64_t shape;
};

struct metric_counters {
    double *values;
    size_t count;   /* not 0 */
    uint64_t shape; /* differs whenever the values stop being sums of the same series */
};

/* Records the counters, replaces each by its increase, and returns the time that this took. All are
 * 0 if there is nothing to measure from: at first, after a silence as long as the window, and when
 * a counter falls or the shape changes, which start the history again. */
int64_t metric_window_advance(struct metric_window *window, struct metric_counters counters,
                              int64_t length_ms, int64_t now_ms);

/* Leaves it empty. */
void metric_window_free(struct metric_window *window);
