/* Turns the successive pages of one server into readings. Its memory is bounded by the number of
 * rules, whatever the pages hold. */
#pragma once

#include "ontology/metric_map.h"
#include "ontology/reading.h"

enum {
    METRIC_MAX_PAGE_BYTES = 16 * 1024 * 1024
};

enum metric_source {
    METRIC_FROM_ENGINE,   /* describes an instance, so rules for devices do not apply */
    METRIC_FROM_EXPORTER, /* describes a host and its devices, so rules for instances do not */
};

struct metric_readings {
    const struct reading *items;
    size_t count;
    size_t known; /* how many are not withdrawals */
};

/* The map must outlive the reader. */
struct metric_reader *metric_reader_create(const struct metric_map *map, enum metric_source source);
void metric_reader_destroy(struct metric_reader *reader);

/* Every value that the page backs, and an unknown for each that only the one before did. So the
 * empty page withdraws everything; counters keep their history across it. The result lasts until
 * the next call. Times must not go back. */
struct metric_readings metric_reader_read(struct metric_reader *reader, struct slice text,
                                          int64_t now_ms);
