/* The configuration of `tutti up`: a file, and the servers that its flags add to whatever file. */
#pragma once

#include "broker/revisions.h"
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
    struct revisions revisions; /* but this is then the broker's alone */
};

/* Reads `first`: the file that -c names if that is new or edited, and else the last revision in the
 * state folder, which the caller has locked. */
bool up_config_read_first(struct up_config *self, uv_loop_t *loop, const char *state_dir,
                          struct error *error);
void up_config_free(struct up_config *self);

struct config_source up_config_source(struct up_config *self);
