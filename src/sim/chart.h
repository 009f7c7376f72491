/* One group's run in one asset, reduced to a fixed size however long it was and however many took
 * part. Each column holds the mean over its stretch of time, in whole GPUs or CPUs. */
#pragma once

#include "sim/summary.h"

enum {
    CHART_COLUMNS = 432,
    CHART_NAMED = 8, /* consumers; one more series sums the rest */
    CHART_SERIES = CHART_NAMED + 1,
};

struct chart_series {
    struct slice consumer; /* a leaf or a branch; empty for the rest */
    bool is_drawn;
    double held[CHART_COLUMNS];
    double waiting[CHART_COLUMNS];
};

struct chart {
    int64_t span_ms; /* above 0 */
    struct chart_series series[CHART_SERIES];
    double capacity[CHART_COLUMNS];
    int64_t evictions[CHART_COLUMNS]; /* and shrinks */
};

/* By group, the set of assets that are worth a chart: GPUs where there are any, and CPUs where
 * there are none or work without them came. The caller frees it. */
unsigned *chart_subjects(const struct sim *sim);

/* The run must have ended, and kept its changes. The caller frees it. */
struct chart *chart_make(const struct sim *sim, const struct sim_summary *summary, uint32_t group,
                         enum asset asset);
