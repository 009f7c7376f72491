/* The four sections as nested maps: in a file, a scenario, the API or the store. */
#pragma once

#include "request/spec_field.h"
#include "wire/yaml.h"

struct spec_reading {
    const char *const *other_keys; /* at the top, for the caller to read; NULL or ends with NULL */
    const struct yaml_node *values[SPEC_MAX_FIELDS]; /* of each field that was written */
    const struct yaml_node *fault;
};

/* Sets the fields that `node` states. An error names the field, and is about reading->fault. */
bool spec_read_tree(struct request *request, const struct yaml_node *node,
                    struct spec_reading *reading, struct error *error);

/* The value that was written for the field with that tail, which may be NULL; else `fallback`. */
const struct yaml_node *spec_reading_find(const struct spec_reading *reading, const char *tail,
                                          const struct yaml_node *fallback);

/* Appends where a key belongs, if it is a section or field of a spec, and says whether it is. */
bool spec_append_home(struct slice key, struct error *error);

/* Reads the "spec" of a request's MessagePack map, if it has one. */
bool spec_decode(struct request *request, struct slice map, struct error *error);
