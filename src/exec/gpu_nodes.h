/* The character devices through which this host's GPUs are reached. A GPU's index does not give its
 * minor number, so they are matched by PCI address. */
#pragma once

#include <stdbool.h>

#include "base/array.h"
#include "base/buffer.h"

enum gpu_node_kind {
    GPU_NODE_NVIDIA,     /* /dev/nvidiaN */
    GPU_NODE_NVIDIA_DRM, /* the rest are in /dev/dri */
    GPU_NODE_AMD,
    GPU_NODE_INTEL,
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

/* How ROCr or Level Zero will see the host. */
struct gpu_view {
    enum gpu_node_kind kind; /* GPU_NODE_AMD or GPU_NODE_INTEL */
    bool is_confined;        /* to the granted GPUs */
    bool is_flat;            /* each tile is a device */
};

/* Lists the runtime's numbers for the granted GPUs, with commas between, and counts them. A GPU
 * that has gone is left out, since its number is now another's. Returns -1 if it cannot be told,
 * because the host shows none of that maker or a granted GPU has no address. */
int gpu_nodes_number(const char *root, struct slice granted, struct gpu_view view,
                     struct buffer *list);
