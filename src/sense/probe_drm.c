/* AMD's and Intel's cards. A host offers one maker's GPUs, since no job could use a mixture:
 * NVIDIA's if it has any, then AMD's, then Intel's.
 *
 * A card's number is its place among that maker's GPUs on the bus, with or without a driver, so it
 * does not depend on which came up first. The runtimes number them otherwise, and a member's
 * variables are worked out from addresses when it starts (see exec/gpu_nodes.h). */
#include "os/log.h"
#include "sense/drm_gpu.h"
#include "sense/probe.h"

enum {
    INTERVAL_MS = 1000,
    RETRY_MS = 10000, /* a driver may come up after the agent */
};

struct cards {
    enum drm_maker maker; /* of all of them */
    ARRAY(struct drm_gpu) gpus;
    ARRAY(char *) addresses; /* by number */
};

static bool is_display_of(struct sysfs *files, const char *folder, const char *vendor)
{
    return slice_is(sysfs_text(files, "%s/vendor", folder), vendor) &&
           slice_starts_with(sysfs_text(files, "%s/class", folder), "0x03");
}

/* One with no driver yet counts, but not one that nouveau or a virtual machine has. */
static bool has_nvidia(struct sysfs *files)
{
    for (const char **path = sysfs_match(files, DRM_PCI_FOLDER "*"); *path; path++) {
        if (is_display_of(files, *path, "0x10de") &&
            (!sysfs_exists(files, "%s/driver", *path) ||
             sysfs_exists(files, "/sys/bus/pci/drivers/nvidia%s", strrchr(*path, '/'))))
            return true;
    }
    return false;
}

/* To PCI an MI300 is a processing accelerator, but so are Intel's NPUs. */
static bool takes_a_number(struct sysfs *files, enum drm_maker maker, const char *folder)
{
    if (sysfs_exists(files, "%s/physfn", folder))
        return false;
    if (maker == DRM_INTEL)
        return is_display_of(files, folder, "0x8086") &&
               !drm_is_intels_integrated(files, strrchr(folder, '/') + 1);
    return is_display_of(files, folder, "0x1002") ||
           (slice_is(sysfs_text(files, "%s/vendor", folder), "0x1002") &&
            slice_starts_with(sysfs_text(files, "%s/class", folder), "0x12"));
}

/* A card that is plugged in later gets the next. */
static unsigned number_of(struct cards *cards, const char *address)
{
    ARRAY_EACH (known, &cards->addresses) {
        if (strcmp(*known, address) == 0)
            return (unsigned)(known - cards->addresses.items);
    }
    ARRAY_PUSH(&cards->addresses, slice_copy(slice_of(address)));
    return (unsigned)cards->addresses.count - 1;
}

static void settle_on(struct cards *cards, enum drm_maker maker, struct sysfs *files)
{
    cards->maker = maker;
    for (const char **path = sysfs_match(files, DRM_PCI_FOLDER "*"); *path; path++) {
        if (takes_a_number(files, maker, *path))
            number_of(cards, strrchr(*path, '/') + 1);
    }
}

static bool is_open(const struct cards *cards, const char *address)
{
    ARRAY_EACH (gpu, &cards->gpus) {
        if (strcmp(gpu->address, address) == 0)
            return true;
    }
    return false;
}

/* False if the host is left to NVIDIA's. A virtual function is only a share of a card here. */
static bool open_new(struct cards *cards, const drm_device_array *devices, struct sysfs *files)
{
    ARRAY_EACH (device, devices) {
        if (device->is_integrated || is_open(cards, device->address) ||
            sysfs_exists(files, DRM_PCI_FOLDER "%s/physfn", device->address))
            continue;
        if (!cards->gpus.count && has_nvidia(files)) {
            log_warning("the GPU at %s is not used, because the host has one of NVIDIA's",
                        device->address);
            return false;
        }
        if (!cards->gpus.count)
            settle_on(cards, device->maker, files);
        if (device->maker != cards->maker)
            continue;
        struct drm_gpu gpu;
        drm_gpu_open(&gpu, device, number_of(cards, device->address), files);
        ARRAY_PUSH(&cards->gpus, gpu);
    }
    return true;
}

static const struct drm_device *find(const drm_device_array *devices, const char *address)
{
    ARRAY_EACH (device, devices) {
        if (strcmp(device->address, address) == 0)
            return device;
    }
    return NULL;
}

static int64_t look(void *state, struct sysfs *files, struct sample *sample)
{
    struct cards *cards = state;
    drm_device_array devices = drm_census(files);
    bool is_ours = open_new(cards, &devices, files);
    ARRAY_EACH (gpu, &cards->gpus)
        drm_gpu_look(gpu, find(&devices, gpu->address), files, sample);
    ARRAY_FREE(&devices);
    return !is_ours ? PROBE_DONE : cards->gpus.count ? INTERVAL_MS : RETRY_MS;
}

static void close_cards(void *state)
{
    struct cards *cards = state;
    ARRAY_EACH (gpu, &cards->gpus)
        drm_gpu_close(gpu);
    ARRAY_FREE(&cards->gpus);
    ARRAY_EACH (address, &cards->addresses)
        free(*address);
    ARRAY_FREE(&cards->addresses);
}

const struct probe probe_drm = {"AMD's and Intel's GPUs", look, sizeof(struct cards), close_cards};
