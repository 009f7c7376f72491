/* The table that turns the metrics of model servers and exporters into typed values.
 *
 * A resource may have many rules, one for each name that some server gives it. The first rule that
 * yields a value decides, and the site's come before the built-in ones, so two names are never
 * summed. A map is filled while the configuration is read and never changes afterwards. */
#pragma once

#include "ontology/schema.h"

/* How the series of a metric, such as one for each of an engine's ranks, become one number. */
enum metric_take {
    METRIC_SUM,
    METRIC_MEAN,
    METRIC_MAX,
    METRIC_MIN,
    METRIC_RATE,       /* of counters: their increase in a second */
    METRIC_PERCENTILE, /* of a histogram's recent observations */
};

struct metric_rule {
    const char *resource; /* declared in the schema */
    const char *metric;   /* NAME or NAME{LABEL="VALUE",...}; several joined by + must all exist */
    enum metric_take take;
    double scale;       /* a factor for the result; 0 stands for 1 */
    const char *per;    /* a metric to divide by; a rate divides by its increase, not by time */
    const char *label;  /* read this label in place of the sample's value */
    const char *text;   /* a string resource's value whenever the metric exists */
    double percentile;  /* for METRIC_PERCENTILE: above 0 and below 100 */
    int64_t window_ms;  /* how far back rates and percentiles look; 0 for the default */
    const char *device; /* a type such as "gpu", to describe each device and not the whole */
    const char *device_label; /* the label that numbers those devices; by default their type */
};

/* Holds the built-in rules. The schema must outlive the map. */
struct metric_map *metric_map_create(const struct schema *schema);
void metric_map_destroy(struct metric_map *map);

const struct schema *metric_map_schema(const struct metric_map *map);

/* Checks and copies a rule of the site's. */
bool metric_map_add(struct metric_map *map, const struct metric_rule *rule, struct error *error);
