/* The `overflow` section: this cluster's name among its peers, and what goes to them. */
#pragma once

#include "federate/settings.h"

struct reader;
struct yaml_node;

bool overflow_section_read(struct reader *reader, const struct yaml_node *node, void *target);
void overflow_settings_free(struct overflow_settings *settings);
