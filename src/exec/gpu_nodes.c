#include "exec/gpu_nodes.h"

#include <stdio.h>

#include "sense/drm_census.h"
#include "wire/msgpack.h"

enum {
    NVIDIA_MAJOR = 195
};

struct search {
    struct sysfs files;
    struct slice granted;
    bool *is_found; /* for each of those */
    struct gpu_nodes nodes;
    drm_device_array devices;
};

/* NVML writes 00000000:3B:00.0 for the kernel's 0000:3b:00.0. */
static struct slice without_leading_zeros(struct slice address)
{
    while (slice_starts_with(address, "0"))
        address = slice_skip(address, 1);
    return address;
}

static bool is_at(struct slice gpu, const char *address)
{
    return slice_is_any_case(without_leading_zeros(msgpack_get_bytes(gpu, "pci")),
                             without_leading_zeros(slice_of(address)).data);
}

static void add(struct search *search, struct gpu_node node, const char *address)
{
    struct slice rest = msgpack_items(search->granted);
    struct slice gpu;
    for (size_t i = 0; msgpack_take(&rest, &gpu); i++) {
        if (is_at(gpu, address)) {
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

/* Returns the address of the card that a node leads to, or NULL if that is of no concern: a
 * console's chip, or Intel's integrated GPU, which is nobody's to hold. */
static const char *find_card(struct search *search, const char *path, struct gpu_node *node)
{
    static const char *const vendors[] = {
        [GPU_NODE_NVIDIA_DRM] = "0x10de", [GPU_NODE_AMD] = "0x1002", [GPU_NODE_INTEL] = "0x8086"};
    struct sysfs *files = &search->files;
    node->kind = GPU_NODE_AMD;
    ARRAY_EACH (device, &search->devices) { /* a partition's node has no PCI device */
        if (device->maker == DRM_AMD && device->render_minor == node->minor)
            return device->address;
    }
    char *folder = realpath(sysfs_path(files, "%s/device", path), NULL);
    if (!folder)
        return NULL;
    const char *address = arena_copy(&files->arena, slice_of(strrchr(folder, '/') + 1));
    free(folder);
    struct slice vendor = sysfs_text(files, "%s/device/vendor", path);
    for (node->kind = GPU_NODE_NVIDIA_DRM; node->kind < COUNT_OF(vendors); node->kind++) {
        if (slice_is(vendor, vendors[node->kind]))
            return node->kind == GPU_NODE_INTEL && drm_is_intels_integrated(files, address)
                       ? NULL
                       : address;
    }
    return NULL;
}

/* Connectors are listed too, but have no number. */
static void add_drm(struct search *search, const char *path)
{
    struct slice minor = sysfs_text(&search->files, "%s/dev", path);
    struct slice major = slice_cut(&minor, ':');
    if (!minor.size)
        return;
    struct gpu_node node = {(unsigned)sysfs_next_number(&major),
                            (unsigned)sysfs_next_number(&minor)};
    snprintf(node.name, sizeof(node.name), "dri/%s", strrchr(path, '/') + 1);
    const char *address = find_card(search, path, &node);
    if (address)
        add(search, node, address);
}

struct gpu_nodes gpu_nodes_find(const char *root, struct slice granted)
{
    size_t count = msgpack_count(granted);
    struct search search = {{root}, granted, memory_zeroed(count + 1, sizeof(bool))};
    search.devices = drm_census(&search.files);
    add_nvidia(&search);
    for (const char **path = sysfs_match(&search.files, "/sys/class/drm/*"); *path; path++)
        add_drm(&search, *path);
    for (size_t i = 0; i < count; i++) {
        if (!search.is_found[i])
            ARRAY_FREE(&search.nodes.all);
    }
    free(search.is_found);
    ARRAY_FREE(&search.devices);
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

static bool is_granted(struct slice granted, const char *address)
{
    struct slice rest = msgpack_items(granted);
    for (struct slice gpu; msgpack_take(&rest, &gpu);) {
        if (is_at(gpu, address))
            return true;
    }
    return false;
}

static bool all_have_addresses(struct slice granted)
{
    struct slice rest = msgpack_items(granted);
    for (struct slice gpu; msgpack_take(&rest, &gpu);) {
        if (!msgpack_get_bytes(gpu, "pci").size)
            return false;
    }
    return true;
}

int gpu_nodes_number(const char *root, struct slice granted, struct gpu_view view,
                     struct buffer *list)
{
    if (!all_have_addresses(granted))
        return -1;
    struct sysfs files = {root};
    drm_device_array devices = drm_census(&files);
    enum drm_maker maker = view.kind == GPU_NODE_AMD ? DRM_AMD : DRM_INTEL;
    int seen = 0;
    int count = 0;
    ARRAY_EACH (device, &devices) {
        unsigned parts = device->maker != maker ? 0 : view.is_flat ? device->tiles : 1;
        for (unsigned i = 0; i < parts; i++, seen++) {
            if (!is_granted(granted, device->address))
                continue;
            buffer_printf(list, "%s%d", count ? "," : "", view.is_confined ? count : seen);
            count++;
        }
    }
    ARRAY_FREE(&devices);
    sysfs_free(&files);
    return seen ? count : -1;
}
