/* The top-level keys of the configuration. Each fills reader->config and has no other target. */
#pragma once

#include "config/reader.h"

enum {
    CONFIG_MAX_HOSTS = 1000000,
    CONFIG_MAX_MENTIONS = 16000000, /* of hosts, by all the entries of a section together */
    CONFIG_MAX_HOST_DEVICES = 1024,
};

reader_function resources_read;
reader_function resource_files_read;
reader_function topology_files_read;
reader_function hosts_read;
reader_function groups_read;
reader_function consumers_read;
reader_function plans_read;
reader_function instances_read;
reader_function gateway_section_read;
reader_function tiers_section_read; /* within that one; its target is a struct tier_settings */

/* Into a struct cloud_settings, which starts as this. */
reader_function cloud_section_read;
struct cloud_settings cloud_section_default(void);

/* Into an enum route_role. */
reader_function instances_read_role;

/* Pins the racks, blocks and zones of `topology_files`. That is done from within `hosts`, if there
 * is such a section, after its hosts are known and before its values. With `adds_hosts`, a name
 * that is new becomes a host; without, it is passed over. */
bool topology_files_apply(struct reader *reader, bool adds_hosts);

/* Reads a map of consumers' policies, as those of a plan or with POLICY_ANY as the general ones. */
bool consumers_read_under(struct reader *reader, const struct yaml_node *node, uint32_t plan);

/* The `defaults` and `ceilings` in a `consumers` section that has otherwise been read. */
bool allowances_read(struct reader *reader, const struct yaml_node *consumers);

/* A day of the week, from 0 for Monday; and "20:30" as the time since midnight. */
bool plans_parse_day(struct slice text, int *day, struct error *error);
bool plans_parse_time(struct slice text, int64_t *ms, struct error *error);

/* Checks a declaration, from either kind of file, and adds it to the schema. */
bool resources_declare(struct reader *reader, const struct yaml_node *name,
                       const struct resource *resource);

struct setting {
    resource_id resource;
    struct value value; /* a string is in its node */
};

struct settings {
    ARRAY(struct setting) list;
};

/* The `values` of a host or instance, into a struct settings that the caller frees. */
reader_function values_read;

/* Into a struct amounts. */
reader_function amounts_read;
