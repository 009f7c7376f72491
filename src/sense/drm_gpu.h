/* One AMD or Intel card, from one look to the next. It is known by its PCI address. */
#pragma once

#include "sense/drm_census.h"
#include "sense/drm_gauges.h"

struct drm_gpu {
    char part[16];
    char folder[64];
    const char *address; /* within the identity's arena */
    struct sample identity;
    struct drm_gauges gauges; /* as last read */
    struct drm_totals totals;
    int64_t rests_until_ms;
    double corrected, uncorrected; /* ECC errors, or NaN */
    bool is_faulty;
};

void drm_gpu_open(struct drm_gpu *gpu, const struct drm_device *device, unsigned index,
                  struct sysfs *files);
void drm_gpu_close(struct drm_gpu *gpu);

/* `device` is NULL while the card is not in the census. */
void drm_gpu_look(struct drm_gpu *gpu, const struct drm_device *device, struct sysfs *files,
                  struct sample *sample);
