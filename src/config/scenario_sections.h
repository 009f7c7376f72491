/* The top-level keys that make a configuration a scenario. Private to this folder. */
#pragma once

#include "config/sections.h"

reader_function scenario_start_read;
reader_function scenario_until_read;
reader_function scenario_jobs_read;
reader_function scenario_events_read;

/* Each of those begins with this, which fails for a live configuration. */
bool scenario_begin_section(struct reader *reader, const struct yaml_node *node);

/* A duration that the virtual clock can hold, into an int64_t. */
reader_function scenario_time_read;

/* Checks the sections against each other, once all have been read. */
bool scenario_check(struct reader *reader, const struct yaml_node *root);

/* The part of that which follows the consumers through the events. */
bool scenario_check_consumers(struct reader *reader);

/* Its key in a map if it has one, for blame; or else the map. */
const struct yaml_node *scenario_node_of(const struct yaml_node *map, const char *key);
