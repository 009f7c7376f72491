/* The `store` section: where brokers keep their records. A zeroed one means SQLite. */
#pragma once

#include <stdbool.h>

struct reader;
struct yaml_node;

struct store_settings {
    bool is_etcd;
};

void store_settings_free(struct store_settings *settings);

/* A reader_function. */
bool store_section_read(struct reader *reader, const struct yaml_node *node, void *target);
