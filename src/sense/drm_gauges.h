/* What amdgpu, i915 and xe measure of a card. Reading any of it wakes the card. */
#pragma once

#include "sense/sample.h"
#include "sense/sysfs.h"

/* Intel's drivers give power and use only as totals. A zeroed one has no earlier reading. */
struct drm_totals {
    int64_t time_ms;
    double energy_j;
    double idle_ms;
};

struct drm_gauges {
    struct sample sample;
    double util; /* these two are in the sample too, unless NaN */
    double power_limit_w;
};

/* For a PCI device's folder in sysfs. The caller frees the sample. */
struct drm_gauges drm_gauges_read(struct sysfs *files, const char *folder, const char *driver,
                                  struct drm_totals *totals, int64_t now_ms);
