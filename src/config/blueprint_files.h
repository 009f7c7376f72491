/* Reads the files that hosts name for their hardware. Private to this folder. */
#pragma once

#include "base/map.h"
#include "config/reader.h"

enum blueprint_kind {
    BLUEPRINT_MACHINE, /* hwloc's XML */
    BLUEPRINT_TABLE,   /* what `nvidia-smi topo -m` prints */
    BLUEPRINT_KIND_COUNT,
};

/* Those that have been read. Set `reader`, and zero the rest. */
struct blueprint_shelf {
    struct reader *reader;
    struct map by_path[BLUEPRINT_KIND_COUNT];
};

void blueprint_shelf_free(struct blueprint_shelf *shelf);

/* The file that the node names, or NULL. It lasts as long as the configuration. */
const struct blueprint *blueprint_read(struct blueprint_shelf *shelf, enum blueprint_kind kind,
                                       const struct yaml_node *node);

/* Adds a built-in value. A string is copied. */
void blueprint_set(struct reader *reader, blueprint_values *values, const char *name,
                   struct value value);

/* The reader's path is that of the table. */
bool gpu_table_read(struct reader *reader, struct slice text, struct blueprint *blueprint);

/* The last columns of a GPU's row, either of which may be empty. */
struct gpu_affinity {
    struct slice cpus, node;
    struct yaml_node place; /* of the row */
};

/* Takes one for each of the blueprint's GPUs, and finds their nodes and the host's threads. */
bool gpu_affinity_read(struct reader *reader, const struct gpu_affinity *rows,
                       struct blueprint *blueprint);
