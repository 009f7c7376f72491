/* The `store` section: where brokers keep their records. A zeroed one means SQLite. */
#pragma once

#include <stdbool.h>

#include "base/arena.h"
#include "base/array.h"
#include "base/buffer.h"
#include "wire/url.h"

struct reader;
struct yaml_node;

struct store_settings {
    bool is_etcd; /* the rest is etcd's */
    ARRAY(struct url) endpoints;
    const char *prefix; /* of every key; it ends with a slash */
    int64_t lease_ms;
    int64_t compact_after_ms; /* 0 for never */
    /* Paths, or NULL. They are read for each new connection, so a renewal needs no restart. */
    const char *ca_file;
    const char *cert_file;
    const char *key_file;
};

void store_settings_free(struct store_settings *settings);

/* For another process that writes to the store. The decoded strings are in the arena. */
void store_settings_encode(const struct store_settings *settings, struct buffer *out);
void store_settings_decode(struct store_settings *settings, struct slice map, struct arena *arena);

/* A reader_function. */
bool store_section_read(struct reader *reader, const struct yaml_node *node, void *target);
