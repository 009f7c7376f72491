/* What a `topology` or `gpu_topology` file says of a machine. All the hosts that name the file
 * share one. */
#pragma once

#include "ontology/layout.h"
#include "ontology/schema.h"

enum {
    BLUEPRINT_MAX_GPUS = 256,
    BLUEPRINT_MAX_NUMBER = 65535, /* of a thread or a NUMA node */
};

struct blueprint_value {
    resource_id resource;
    struct value value; /* a string is in the configuration's arena */
};

typedef ARRAY(struct blueprint_value) blueprint_values;

struct blueprint {
    const char *path;
    blueprint_values host;
    ARRAY(blueprint_values) gpus;
    layout_cpu_array cpus;     /* all of them, or none */
    uint32_t threads_per_core; /* 0 if the file does not say which threads share a core */
    ARRAY(uint32_t) nodes;     /* the numbers of those that it mentions, rising */
};

void blueprint_destroy(struct blueprint *blueprint);

void blueprint_add_node(struct blueprint *blueprint, uint32_t number);
bool blueprint_has_node(const struct blueprint *blueprint, uint32_t number);

/* The number of a host's nth node of `count`: the file's, if it has that many, and else n. Here and
 * below, the blueprint may be NULL. */
uint32_t blueprint_node_number(const struct blueprint *blueprint, uint32_t nth, uint32_t count);

/* What a host's values say of its processors. Only `threads` may be 0. */
struct blueprint_counts {
    uint32_t threads, numa_nodes, threads_per_core;
};

/* Replaces `cpus` with a stated host's threads: the file's, if it agrees with the counts. If not,
 * whole cores are dealt to the nodes evenly and in order, and each node is a package with one L3.
 */
void blueprint_list_cpus(const struct blueprint *blueprint, struct blueprint_counts counts,
                         layout_cpu_array *cpus);
