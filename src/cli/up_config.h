/* A broker's configuration: a file, and the servers that the flags of `up` add to whatever file. */
#pragma once

#include "broker/revisions.h"
#include "cli/daemon.h"
#include "config/source.h"

enum {
    UP_DEMO_COUNT = 2
};

/* Under `up` it does not change once the roles have started. */
struct up_config {
    const struct daemon *daemon;
    char *demo_urls[UP_DEMO_COUNT]; /* NULL without --demo */
    struct config *first;
    struct revisions revisions; /* but this is then the broker's alone */
    /* With a store that brokers share, `first` is the file's, and only says where that is. */
    struct revision file;
    int64_t file_edited_at_ms;
    struct config *adopted;
};

/* Reads `first`: the file that -c names if that is new or edited, and else the last revision in the
 * state folder. */
bool up_config_read_first(struct up_config *self, uv_loop_t *loop, struct error *error);

/* Chooses likewise among a shared store's revisions, and frees what it chose before. `files`,
 * unless it is empty, stands in for those that the newest names. */
const struct config *up_config_adopt(struct up_config *self, struct slice files,
                                     struct error *error);

void up_config_free(struct up_config *self);

struct config_source up_config_source(struct up_config *self);
