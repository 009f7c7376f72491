/* A metric map's rules, compiled and indexed by metric name. Private to ontology/metric_*.c. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "base/map.h"
#include "ontology/metric_map.h"

enum metric_side {
    METRIC_DIVIDEND, /* a rule's `metric` */
    METRIC_DIVISOR,  /* its `per` */
    METRIC_SIDE_COUNT,
};

/* One NAME{LABEL="VALUE",...} of a rule. */
struct metric_term {
    struct metric_term *next; /* of the same name */
    struct slice labels;
    uint32_t rule;
    enum metric_side side;
    uint32_t bit; /* in the rule's `terms` */
};

struct metric_compiled {
    resource_id resource;
    enum value_type type;
    enum metric_take take;
    uint32_t terms; /* a bit for each; all must be on a page */
    bool divides;
    bool of_instance; /* its resource describes a model server */
    double scale;
    double percentile;
    int64_t window_ms;
    struct slice label;
    const char *text;
    const char *device;
    struct slice device_label;
};

struct metric_map {
    const struct schema *schema;
    ARRAY(struct metric_compiled) rules; /* the built-in ones, then the site's */
    size_t builtin_count;
    struct map terms; /* from a metric's name to its first term */
    struct arena arena;
};

/* Rules that apply once under each prefix. Both lists end with a zeroed item. */
struct metric_family {
    const char *prefixes[4];
    const struct metric_rule *rules;
};

extern const struct metric_family metric_table[];
