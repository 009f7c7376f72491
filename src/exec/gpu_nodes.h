/* The character devices through which this host's GPUs are reached. A GPU's index does not give its
 * minor number, so they are matched by PCI address. */
#pragma once

#include <stdbool.h>

#include "base/array.h"
#include "base/slice.h"

enum gpu_node_kind {
    GPU_NODE_NVIDIA,     /* /dev/nvidiaN */
    GPU_NODE_NVIDIA_DRM, /* these two are in /dev/dri */
    GPU_NODE_AMD,
};

struct gpu_node {
    unsigned major;
    unsigned minor;
    enum gpu_node_kind kind;
    char name[32];
    bool is_granted;
};

struct gpu_nodes {
    ARRAY(struct gpu_node) all;
};

/* `granted` is the `gpus` of a launch order, and `root` is "" outside tests. If one of those has no
 * node that can be told, none is returned, since a member must not be kept from its own. */
struct gpu_nodes gpu_nodes_find(const char *root, struct slice granted);

bool gpu_nodes_withholds_any(const struct gpu_nodes *nodes);
