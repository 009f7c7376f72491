/* How far apart two PCI devices are, in the terms of `nvidia-smi topo -m`. */
#pragma once

#include "ontology/layout.h"
#include "sense/sysfs.h"

enum {
    PCI_MAX_DEPTH = 32,
    PCI_NO_NODE = -1,
};

/* The way down to a device: its host bridge, the ports between, and itself. A step is any number
 * that is that thing's alone. A zeroed place is unknown. */
struct pci_place {
    int64_t numa_node;
    size_t depth;
    uint64_t steps[PCI_MAX_DEPTH];
};

/* For a link in sysfs to a device, such as /sys/bus/pci/devices/0000:3b:00.0. */
struct pci_place pci_place_read(struct sysfs *files, const char *link);

enum path_kind pci_path_between(const struct pci_place *a, const struct pci_place *b);
