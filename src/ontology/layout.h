/* How a host's processors and devices are arranged.
 *
 * The processors come with a host's registration. The rest are ordinary values:
 *
 *     device_numa_node     the kernel's number of the node nearest to a device
 *     gpu_links            a device's path to each of the host's GPUs, by index: "X NV12 PXB SYS"
 *     gpu_link_bandwidth   GB/s, one way, of one NVLink or Infinity Fabric link of a device
 *     gpu_nics             the nearest RDMA adapters, with commas between
 *     nvlink_domain        the name of a host's NVLink domain, if that spans hosts */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/array.h"
#include "base/slice.h"
#include "wire/msgpack.h"

enum {
    /* The device mig19 is the instance in slot 3 of gpu2. */
    LAYOUT_MIG_SLOTS = 8
};

/* One hardware thread. A host lists them so that those of a core, an L3 and a node are together. */
struct layout_cpu {
    uint32_t index;     /* the kernel's */
    uint32_t numa_node; /* the kernel's */
    /* These only tell one from another within the host. Without a known L3, it is the node. */
    uint32_t core;
    uint32_t l3;
    uint32_t package;
};

typedef ARRAY(struct layout_cpu) layout_cpu_array;

/* Adds two fields to a map: `cpus`, with each thread's index and node, and `cpu_places`, with its
 * core, L3 and package. */
void layout_encode_cpus(struct msgpack_open map, const struct layout_cpu *cpus, size_t count);

/* Stops at a thread with a number over `most`. Without `cpu_places`, which older agents do not
 * send, each thread is a core, and each node a package with one L3. */
layout_cpu_array layout_decode_cpus(struct slice map, int64_t most);

/* From the worst to the best, with the words of `nvidia-smi topo -m`. */
enum path_kind {
    PATH_UNKNOWN, /* ? */
    PATH_SYS,     /* across NUMA nodes */
    PATH_NODE,    /* across host bridges of one node */
    PATH_PHB,     /* through one host bridge */
    PATH_PXB,     /* through several PCIe switches */
    PATH_PIX,     /* through one */
    PATH_XGMI,    /* XGMI2: so many links of Infinity Fabric */
    PATH_NVLINK,  /* NV12: so many NVLinks, direct or through a switch */
    PATH_SELF,    /* X */
};

struct layout_path {
    uint8_t kind;
    uint8_t links; /* for those that count them */
};

/* One word of `gpu_links`, in any letter case. */
bool layout_parse_path(struct slice word, struct layout_path *path);

/* Adds a word to a list of them. */
void layout_append_path(struct buffer *list, struct layout_path path);

/* Makes `gpu_nics` from the adapters that it is offered. It starts zeroed; free its `names`. */
struct layout_nearest {
    uint8_t kind;
    struct buffer names;
};

void layout_offer_adapter(struct layout_nearest *nearest, struct slice name, enum path_kind kind);
