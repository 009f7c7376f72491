/* The table that turns the metrics of model servers and exporters into typed values. */
#pragma once

#include "ontology/schema.h"

/* Holds the built-in rules. The schema must outlive the map. */
struct metric_map *metric_map_create(const struct schema *schema);
void metric_map_destroy(struct metric_map *map);
