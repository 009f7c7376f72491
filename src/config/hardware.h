/* The hardware that a scenario's host states, by keys and by files. Private to this folder.
 *
 * A key overrides what a file says, except that `gpus` and `numa_nodes` must agree with it: the
 * file's links and affinities would mean nothing for other counts. */
#pragma once

#include "config/reader.h"

struct stated {
    const struct yaml_node *node; /* NULL if it is not stated */
    int64_t amount;
};

/* A zeroed one states nothing. */
struct hardware {
    struct stated cpus, mem_bytes, gpus, gpu_mem_bytes, numa_nodes;
    const char *gpu_model;
    const struct blueprint *machine; /* `topology` */
    const struct blueprint *table;   /* `gpu_topology` */
    const struct yaml_node *key;     /* of the entry, or of the last one that was merged in */
};

/* Each into a struct stated. */
reader_function hardware_read_count;
reader_function hardware_read_gpus;
reader_function hardware_read_size;

bool hardware_is_stated(const struct hardware *hardware);

/* What `from` says, by a key or by a file, replaces what `into` said. */
void hardware_merge(struct hardware *into, const struct hardware *from);

/* Checks the hardware of every host, by row, and then pins it, which makes the devices. */
bool hardware_apply(struct reader *reader, const struct hardware *hosts, uint32_t count);
