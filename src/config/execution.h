/* The `execution` section: how agents run members. */
#pragma once

#include <stdbool.h>

struct reader;
struct yaml_node;

struct execution {
    bool is_stated;
};

struct execution execution_default(void);
void execution_free(struct execution *execution);

/* A reader_function. */
bool execution_read(struct reader *reader, const struct yaml_node *node, void *target);
