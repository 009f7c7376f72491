/* How one configuration differs from another, and whether that takes a restart. */
#pragma once

#include "config/config.h"
#include "wire/msgpack.h"
#include "wire/yaml.h"

/* For the reader. A section's layout and comments do not count. */
struct config_digests change_digest_sections(const struct yaml_node *root, enum config_use use);

/* Makes the contents of a file that a section names count as part of it. */
void change_digest_file(struct config_digests *digests, const char *section, struct slice contents);

/* Whether `next` differs from `running` only in what can change without a restart. */
bool config_check_change(const struct config *running, const struct config *next,
                         struct error *error);

/* Whether they differ in anything that the scheduler goes by. */
bool config_changes_policy(const struct config_digests *old, const struct config_digests *next);

bool config_changes_section(const struct config_digests *old, const struct config_digests *next,
                            const char *name);

/* Puts the names of the sections that differ, as an array. */
void config_describe_sections(const struct config_digests *old, const struct config_digests *next,
                              struct buffer *out);

/* Puts [{name, change, in_force}] for the plans that are "added", "changed" or "removed". */
void config_describe_plans(const struct governance *old, const struct governance *next,
                           int64_t local_ms, struct buffer *out);

/* Whether that use reads the section; and a digest of all that an agent or a gateway reads. */
bool config_section_concerns(const char *name, enum config_use use);
uint64_t config_digest_for(const struct config_digests *digests, enum config_use use);

/* Precondition: there is a section of that name. It is 0 for one that is absent. */
uint64_t config_digest_of(const struct config_digests *digests, const char *section);
