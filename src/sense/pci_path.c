#include "sense/pci_path.h"

#include <xxhash.h>

/* The link leads to /sys/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0. Under a hypervisor or on
 * Arm, other folders may come before the host bridge. */
struct pci_place pci_place_read(struct sysfs *files, const char *link)
{
    double node = sysfs_number(files, "%s/numa_node", link);
    struct pci_place place = {node >= 0 && node <= INT32_MAX ? (int64_t)node : PCI_NO_NODE};
    char *path = realpath(sysfs_path(files, "%s", link), NULL);
    for (struct slice rest = slice_of(path); rest.size && place.depth < PCI_MAX_DEPTH;) {
        struct slice step = slice_cut(&rest, '/');
        if (place.depth || (slice_starts_with(step, "pci") && slice_holds(step, ':')))
            place.steps[place.depth++] = XXH64(step.data, step.size, 0);
    }
    free(path);
    return place;
}

enum path_kind pci_path_between(const struct pci_place *a, const struct pci_place *b)
{
    if (!a->depth || !b->depth)
        return PATH_UNKNOWN;
    size_t shared = 0;
    while (shared < a->depth && shared < b->depth && a->steps[shared] == b->steps[shared])
        shared++;
    if (shared == 0)
        return a->numa_node == b->numa_node ? PATH_NODE : PATH_SYS;
    if (shared == 1)
        return PATH_PHB;
    /* A switch is an upstream port, which they share, and a downstream port for each device. */
    return a->depth - shared <= 2 && b->depth - shared <= 2 ? PATH_PIX : PATH_PXB;
}
