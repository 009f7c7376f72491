#include "sense/drm_census.h"

#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#define KFD_NODES "/sys/class/kfd/kfd/topology/nodes"

/* A container sees all of the host's sysfs, but a runtime counts only what it can open. */
static bool can_open(struct sysfs *files, double minor)
{
    return minor > 0 && minor <= UINT32_MAX &&
           access(sysfs_path(files, "/dev/dri/renderD%.0f", minor), R_OK | W_OK) == 0;
}

/* A partition after the first has a render node that belongs to no PCI device, and its own number
 * where the function's would be. */
static const char *address_of_node(struct sysfs *files, struct slice properties, double minor)
{
    double domain = sysfs_field_number(properties, "domain");
    double location = sysfs_field_number(properties, "location_id");
    if (!(location >= 0 && location <= UINT16_MAX))
        return NULL;
    unsigned bits = (unsigned)location;
    if (!sysfs_exists(files, "/sys/class/drm/renderD%.0f/device/vendor", minor))
        bits &= ~7U;
    char address[32];
    snprintf(address, sizeof(address), "%04x:%02x:%02x.%x",
             domain >= 0 && domain <= UINT32_MAX ? (unsigned)domain : 0, bits >> 8, bits >> 3 & 31,
             bits & 7);
    return arena_copy(&files->arena, slice_of(address));
}

/* amdgpu gives a north bridge's voltage for every APU but the Instinct MI300A. */
static bool is_amds_integrated(struct sysfs *files, const char *address)
{
    const char *label = *sysfs_match(files, DRM_PCI_FOLDER "%s/hwmon/*/in1_label", address);
    return label && slice_is(sysfs_text(files, "%s", label), "vddnb");
}

/* ROCr goes by the nodes of the kernel's compute driver, which are in no order of address. */
static void add_amds(struct sysfs *files, drm_device_array *devices)
{
    for (unsigned node = 0; sysfs_exists(files, KFD_NODES "/%u", node); node++) {
        struct slice properties = sysfs_text(files, KFD_NODES "/%u/properties", node);
        double minor = sysfs_field_number(properties, "drm_render_minor");
        if (!(sysfs_field_number(properties, "simd_count") > 0) || !can_open(files, minor))
            continue;
        const char *address = address_of_node(files, properties, minor);
        if (address)
            ARRAY_PUSH(devices, (struct drm_device){DRM_AMD, address, "amdgpu", (unsigned)minor, 1,
                                                    is_amds_integrated(files, address)});
    }
}

/* A virtual machine may have a card at that address, and only a card has sensors. */
bool drm_is_intels_integrated(struct sysfs *files, const char *address)
{
    return slice_starts_with(slice_of(address), "0000:00:02.") &&
           !sysfs_exists(files, DRM_PCI_FOLDER "%s/hwmon", address);
}

static void add_intel(struct sysfs *files, const char *driver, const char *tile_pattern,
                      const char *address, drm_device_array *devices)
{
    const char *node = *sysfs_match(files, DRM_PCI_FOLDER "%s/drm/renderD*", address);
    struct slice digits = slice_of(node ? strrchr(node, 'D') + 1 : NULL);
    double minor = sysfs_next_number(&digits);
    if (!can_open(files, minor) || drm_is_intels_integrated(files, address))
        return;
    const char **tiles = sysfs_match(files, DRM_PCI_FOLDER "%s/%s", address, tile_pattern);
    unsigned count = 0;
    while (tiles[count])
        count++;
    ARRAY_PUSH(devices,
               (struct drm_device){DRM_INTEL, address, driver, (unsigned)minor, count ? count : 1});
}

/* A longer address has a higher domain. */
static int compare_addresses(const void *first, const void *second)
{
    const char *a = ((const struct drm_device *)first)->address;
    const char *b = ((const struct drm_device *)second)->address;
    return strlen(a) == strlen(b) ? strcmp(a, b) : strlen(a) < strlen(b) ? -1 : 1;
}

/* Level Zero goes by address, whichever the driver. */
static void add_intels(struct sysfs *files, drm_device_array *devices)
{
    static const char *const drivers[][2] = {{"i915", "drm/card*/gt/gt[0-9]"}, {"xe", "tile[0-9]"}};
    size_t first = devices->count;
    for (size_t i = 0; i < COUNT_OF(drivers); i++) {
        const char **link = sysfs_match(files, "/sys/bus/pci/drivers/%s/*:*", drivers[i][0]);
        for (; *link; link++)
            add_intel(files, drivers[i][0], drivers[i][1], strrchr(*link, '/') + 1, devices);
    }
    if (devices->count > first)
        qsort(devices->items + first, devices->count - first, sizeof(*devices->items),
              compare_addresses);
}

drm_device_array drm_census(struct sysfs *files)
{
    drm_device_array devices = {0};
    add_amds(files, &devices);
    add_intels(files, &devices);
    return devices;
}
