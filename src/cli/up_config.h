/* The configuration of `tutti up`: a file, and the servers that its flags add to whatever file. */
#pragma once

#include "cli/invocation.h"
#include "config/source.h"

enum {
    UP_DEMO_COUNT = 2
};

/* It does not change once the roles have started. */
struct up_config {
    const struct invocation *invocation;
    const char *host_name;
    char *demo_urls[UP_DEMO_COUNT]; /* NULL without --demo */
    bool gateway_is_exposed;        /* beyond loopback */
    struct config *first;
};

/* Reads `first`, from the file that -c names, if any. */
bool up_config_read_first(struct up_config *self, struct error *error);
void up_config_free(struct up_config *self);

struct config_source up_config_source(struct up_config *self);
