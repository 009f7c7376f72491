/* The links among the GPUs of a machine that hwloc has loaded. */
#pragma once

#include <hwloc.h>

#include "sense/pci_path.h"
#include "sense/sample.h"

enum {
    PCI_VENDOR_NVIDIA = 0x10de
};

/* In the order in which a host's GPUs are numbered. */
enum gpu_maker {
    MAKER_NVIDIA,
    MAKER_AMD,
    MAKER_OTHER,
};

struct machine_gpu {
    hwloc_obj_t pci; /* or NULL, in a file without PCI devices */
    enum gpu_maker maker;
    int64_t number;  /* NVML's or RSMI's, or in a file without PCI devices any library's; or -1 */
    size_t position; /* among those found */
    const char *vendor, *model;
    double memory_kib;
    struct pci_place place;
    ARRAY(hwloc_obj_t) names; /* its OS devices */
};

/* The machine and the GPUs must outlive the result. */
struct machine_links *machine_links_find(hwloc_topology_t machine, const struct machine_gpu *gpus,
                                         size_t count);
void machine_links_destroy(struct machine_links *links);

/* Adds one GPU's `gpu_links` and `gpu_link_bandwidth`. */
void machine_links_describe(const struct machine_links *links, size_t gpu, struct sample *sample);
