/* The AMD and Intel devices that this process could compute on, each maker's in the order in which
 * its runtime numbers them. Nothing that is read for this wakes a card. */
#pragma once

#include "base/array.h"
#include "sense/sysfs.h"

#define DRM_PCI_FOLDER "/sys/bus/pci/devices/"

enum drm_maker {
    DRM_AMD,
    DRM_INTEL,
};

/* An AMD card that is partitioned is several of these, with one address. */
struct drm_device {
    enum drm_maker maker;
    const char *address; /* such as 0000:c1:00.0 */
    const char *driver;
    unsigned render_minor;
    unsigned tiles;     /* the devices that it is to Level Zero in a flat hierarchy */
    bool is_integrated; /* only AMD's are listed, since Level Zero puts Intel's last */
};

typedef ARRAY(struct drm_device) drm_device_array;

/* The caller frees the array. Its strings last until sysfs_free. */
drm_device_array drm_census(struct sysfs *files);

/* Whether the Intel GPU at that address is part of the processor. */
bool drm_is_intels_integrated(struct sysfs *files, const char *address);
