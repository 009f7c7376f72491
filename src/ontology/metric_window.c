#include "ontology/metric_window.h"

#include <string.h>

#include "base/memory.h"

static double *row(const struct metric_window *window, size_t slot)
{
    return window->rows + slot * window->width;
}

static size_t slot_of(const struct metric_window *window, size_t checkpoint)
{
    return (window->first + checkpoint) % METRIC_WINDOW_SLOTS;
}

static bool continues(const struct metric_window *window, struct metric_counters counters)
{
    if (window->width != counters.count || window->shape != counters.shape)
        return false;
    const double *latest = row(window, METRIC_WINDOW_SLOTS);
    for (size_t i = 0; i < counters.count; i++)
        if (counters.values[i] < latest[i])
            return false;
    return true;
}

int64_t metric_window_advance(struct metric_window *window, struct metric_counters counters,
                              int64_t length_ms, int64_t now_ms)
{
    size_t bytes = counters.count * sizeof(double);
    if (!continues(window, counters)) {
        *window = (struct metric_window){
            .rows = memory_resize(window->rows, METRIC_WINDOW_SLOTS + 1, bytes),
            .width = counters.count,
            .shape = counters.shape,
        };
    }
    memcpy(row(window, METRIC_WINDOW_SLOTS), counters.values, bytes);

    while (window->count && now_ms - window->taken_ms[window->first] > length_ms) {
        window->first = slot_of(window, 1);
        window->count--;
    }
    /* Checkpoints are a whole step apart and none is older than the window, so a slot is free. */
    if (!window->count ||
        (now_ms - window->taken_ms[slot_of(window, window->count - 1)]) * METRIC_WINDOW_STEPS >=
            length_ms) {
        size_t slot = slot_of(window, window->count++);
        window->taken_ms[slot] = now_ms;
        memcpy(row(window, slot), counters.values, bytes);
    }

    const double *oldest = row(window, window->first);
    for (size_t i = 0; i < counters.count; i++)
        counters.values[i] -= oldest[i];
    return now_ms - window->taken_ms[window->first];
}

void metric_window_free(struct metric_window *window)
{
    free(window->rows);
    *window = (struct metric_window){0};
}
