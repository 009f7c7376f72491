#include "exec/gpu_nodes.h"

#include <stdio.h>

#include "sense/sysfs.h"
#include "wire/msgpack.h"

enum {
    NVIDIA_MAJOR = 195
};

struct search {
    struct sysfs files;
    struct slice granted;
    bool *is_found; /* for each of those */
    struct gpu_nodes nodes;
};

/* NVML writes 00000000:3B:00.0 for the kernel's 0000:3b:00.0. */
static struct slice without_leading_zeros(struct slice address)
{
    while (slice_starts_with(address, "0"))
        address = slice_skip(address, 1);
    return address;
}

static void add(struct search *search, struct gpu_node node, const char *address)
{
    const char *ours = without_leading_zeros(slice_of(address)).data;
    struct slice rest = msgpack_items(search->granted);
    struct slice gpu;
    for (size_t i = 0; msgpack_take(&rest, &gpu); i++) {
        if (slice_is_any_case(without_leading_zeros(msgpack_get_bytes(gpu, "pci")), ours)) {
            node.is_granted = true;
            search->is_found[i] |= node.kind != GPU_NODE_NVIDIA_DRM;
        }
    }
    ARRAY_PUSH(&search->nodes.all, node);
}

static void add_nvidia(struct search *search)
{
    struct sysfs *files = &search->files;
    for (const char **path = sysfs_match(files, "/proc/driver/nvidia/gpus/*"); *path; path++) {
        double minor =
            sysfs_field_number(sysfs_text(files, "%s/information", *path), "Device Minor");
        if (!(minor >= 0))
            continue;
        struct gpu_node node = {NVIDIA_MAJOR, (unsigned)minor, GPU_NODE_NVIDIA};
        snprintf(node.name, sizeof(node.name), "nvidia%u", node.minor);
        add(search, node, strrchr(*path, '/') + 1);
    }
}

/* Connectors are listed too, but have no number. */
static void add_drm(struct search *search, const char *path)
{
    struct sysfs *files = &search->files;
    struct slice minor = sysfs_text(files, "%s/dev", path);
    struct slice major = slice_cut(&minor, ':');
    struct slice vendor = sysfs_text(files, "%s/device/vendor", path);
    bool is_amd = slice_is(vendor, "0x1002");
    char *device = realpath(sysfs_path(files, "%s/device", path), NULL);
    if (device && minor.size && (is_amd || slice_is(vendor, "0x10de"))) {
        struct gpu_node node = {(unsigned)sysfs_next_number(&major),
                                (unsigned)sysfs_next_number(&minor),
                                is_amd ? GPU_NODE_AMD : GPU_NODE_NVIDIA_DRM};
        snprintf(node.name, sizeof(node.name), "dri/%s", strrchr(path, '/') + 1);
        add(search, node, strrchr(device, '/') + 1);
    }
    free(device);
}

struct gpu_nodes gpu_nodes_find(const char *root, struct slice granted)
{
    size_t count = msgpack_count(granted);
    struct search search = {{root}, granted, memory_zeroed(count + 1, sizeof(bool))};
    add_nvidia(&search);
    for (const char **path = sysfs_match(&search.files, "/sys/class/drm/*"); *path; path++)
        add_drm(&search, *path);
    for (size_t i = 0; i < count; i++) {
        if (!search.is_found[i])
            ARRAY_FREE(&search.nodes.all);
    }
    free(search.is_found);
    sysfs_free(&search.files);
    return search.nodes;
}

bool gpu_nodes_withholds_any(const struct gpu_nodes *nodes)
{
    ARRAY_EACH (node, &nodes->all) {
        if (!node->is_granted)
            return true;
    }
    return false;
}
