/* What one rule gathers from a page about one thing, and what it remembers of earlier pages. A
 * zeroed cell is empty. Private to ontology/metric_*.c. */
#pragma once

#include "ontology/metric_index.h"
#include "ontology/metric_window.h"
#include "wire/prometheus.h"

struct metric_cell {
    uint32_t terms; /* the bits of those that the page has matched */
    struct metric_total {
        double number;
        uint32_t series;
    } totals[METRIC_SIDE_COUNT];
    ARRAY(struct metric_bucket) buckets; /* in order of their bounds */
    bool too_many_buckets;
    struct slice label; /* of a string: in the page, with its escapes */
    char *string;
    struct metric_window window;
};

/* A sample, and what is worked out from it once for all the rules that want it. */
struct metric_series {
    struct prometheus_sample sample;
    bool bound_read;
    double bound; /* its `le`, or NaN */
};

void metric_cell_add(struct metric_cell *cell, const struct metric_compiled *rule,
                     const struct metric_term *term, struct metric_series *series);

/* Ends the page, which must still be in memory. A string lasts until the next call. */
struct value metric_cell_finish(struct metric_cell *cell, const struct metric_compiled *rule,
                                int64_t now_ms);

/* Takes NULL. */
void metric_cell_destroy(struct metric_cell *cell);
