/* How one configuration differs from another, and whether that takes a restart. */
#pragma once

#include "config/config.h"
#include "wire/yaml.h"

/* For the reader: fills `section_digests` from the file's document. */
void change_digest_sections(struct config *config, const struct yaml_node *root);

/* Whether `next` differs from `running` only in what can change without a restart. */
bool config_check_change(const struct config *running, const struct config *next,
                         struct error *error);
