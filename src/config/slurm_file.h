/* The syntax that Slurm's configuration files share: lines of KEY=VALUE, with comments, continued
 * lines, quotes and Include. Private to this folder. */
#pragma once

#include "config/reader.h"

struct slurm_pair {
    struct slice key, value;
    struct yaml_node place;
};

struct slurm_listener {
    /* The reader's path is that of the file at hand, and is kept. The pairs last for the call. */
    bool (*take_line)(void *context, struct reader *reader, const struct slurm_pair *pairs,
                      size_t count);
    void *context;
    size_t files, bytes; /* read so far, which is limited */
};

/* Reads the file that the node names, and those that it includes. Their contents count as part of
 * the section that is the reader's key. */
bool slurm_file_read(struct reader *reader, const struct yaml_node *node,
                     struct slurm_listener *listener);
