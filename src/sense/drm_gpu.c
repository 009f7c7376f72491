/* Reading a gauge wakes a suspended card, and puts off the suspension of an idle one. So a
 * suspended card is left alone, and an idle one that may be suspended is left for long enough. */
#include "sense/drm_gpu.h"

#include <math.h>
#include <stdio.h>

#include "base/units.h"
#include "os/log.h"
#include "sense/pci_model.h"

enum {
    BUSY_PERCENT = 5, /* reading an Intel card keeps it up for a moment */
    REST_MARGIN_MS = 2000,
    LONGEST_REST_MS = 60000,
};

static double in_mib(double bytes)
{
    return floor(bytes / (double)UNITS_MIB);
}

/* NaN stands for no term. */
static double plus(double sum, double term)
{
    return isnan(sum) ? term : sum + term;
}

/* Only some versions of xe give a size, and i915 gives none. */
static double read_memory_bytes(struct sysfs *files, const char *folder)
{
    double bytes = sysfs_number(files, "%s/mem_info_vram_total", folder);
    const char **tile = sysfs_match(files, "%s/tile*/physical_vram_size_bytes", folder);
    for (; *tile; tile++) {
        const char *text = arena_copy(&files->arena, sysfs_text(files, "%s", *tile));
        bytes = plus(bytes, (double)strtoull(text, NULL, 0)); /* it may be in hexadecimal */
    }
    return bytes > 0 ? bytes : NAN;
}

void drm_gpu_open(struct drm_gpu *gpu, const struct drm_device *device, unsigned index,
                  struct sysfs *files)
{
    static const char *const vendors[] = {[DRM_AMD] = "AMD", [DRM_INTEL] = "Intel"};
    *gpu = (struct drm_gpu){.gauges.power_limit_w = NAN, .corrected = NAN, .uncorrected = NAN};
    snprintf(gpu->part, sizeof(gpu->part), "gpu%u", index);
    snprintf(gpu->folder, sizeof(gpu->folder), DRM_PCI_FOLDER "%s", device->address);
    struct sample *identity = &gpu->identity;
    gpu->address = arena_copy(&identity->arena, slice_of(device->address));
    sample_text(identity, "gpu_vendor", slice_of(vendors[device->maker]));
    sample_text(identity, "gpu_model", pci_model(files, gpu->folder));
    sample_text(identity, "gpu_uuid", sysfs_text(files, "%s/unique_id", gpu->folder));
    sample_text(identity, "gpu_pci_bus_id", slice_of(device->address));
    sample_text(identity, "gpu_driver_version",
                sysfs_text(files, "/sys/module/%s/version", device->driver));
    sample_number(identity, "gpu_mem_total", in_mib(read_memory_bytes(files, gpu->folder)));
    double node = sysfs_number(files, "%s/numa_node", gpu->folder);
    if (node >= 0)
        sample_number(identity, "device_numa_node", node);
}

void drm_gpu_close(struct drm_gpu *gpu)
{
    sample_free(&gpu->identity);
    sample_free(&gpu->gauges.sample);
}

/* The driver answers these from its own books. */
static void look_at_memory(const struct drm_gpu *gpu, struct sysfs *files, struct sample *sample)
{
    double used = sysfs_number(files, "%s/mem_info_vram_used", gpu->folder);
    double total = sysfs_number(files, "%s/mem_info_vram_total", gpu->folder);
    sample_number(sample, "gpu_mem_used", in_mib(used));
    sample_number(sample, "gpu_mem_free", in_mib(used > total ? 0 : total - used));
}

/* During a reset a block's file has a sentence for its counts, and then the last sums stand. */
static void count_errors(struct drm_gpu *gpu, struct sysfs *files)
{
    double corrected = NAN;
    double uncorrected = NAN;
    for (const char **path = sysfs_match(files, "%s/ras/*_err_count", gpu->folder); *path; path++) {
        struct slice counts = sysfs_text(files, "%s", *path);
        double ce = sysfs_field_number(counts, "ce");
        double ue = sysfs_field_number(counts, "ue");
        if (!isnan(ce) && !isnan(ue)) {
            corrected = plus(corrected, ce);
            uncorrected = plus(uncorrected, ue);
        }
    }
    gpu->corrected = fmax(gpu->corrected, corrected);
    gpu->uncorrected = fmax(gpu->uncorrected, uncorrected);
}

static int64_t rest_ms(const struct drm_gpu *gpu, struct sysfs *files)
{
    if (gpu->gauges.util >= BUSY_PERCENT ||
        !slice_is(sysfs_text(files, "%s/power/control", gpu->folder), "auto"))
        return 0;
    double delay_ms = sysfs_number(files, "%s/power/autosuspend_delay_ms", gpu->folder);
    return delay_ms >= 0 && delay_ms < LONGEST_REST_MS ? (int64_t)delay_ms + REST_MARGIN_MS : 0;
}

static void look_while_awake(struct drm_gpu *gpu, const char *driver, struct sysfs *files,
                             struct sample *sample)
{
    if (sample->time_ms >= gpu->rests_until_ms) {
        sample_free(&gpu->gauges.sample);
        gpu->gauges = drm_gauges_read(files, gpu->folder, driver, &gpu->totals, sample->time_ms);
        gpu->rests_until_ms = sample->time_ms + rest_ms(gpu, files);
    }
    ARRAY_EACH (item, &gpu->gauges.sample.items) {
        if (item->value.type == VALUE_BOOLEAN)
            sample_boolean(sample, item->name, item->value.boolean);
        else
            sample_number(sample, item->name, item->value.number);
    }
    count_errors(gpu, files);
}

static void forget_readings(struct drm_gpu *gpu)
{
    gpu->totals = (struct drm_totals){0};
    gpu->rests_until_ms = 0;
}

/* Returns its fault, apart from ECC errors, or NULL. */
static const char *look_at_card(struct drm_gpu *gpu, const char *driver, struct sysfs *files,
                                struct sample *sample)
{
    struct slice status = sysfs_text(files, "%s/power/runtime_status", gpu->folder);
    look_at_memory(gpu, files, sample);
    if (slice_is(status, "error"))
        return "it failed to suspend or to resume";
    if (slice_starts_with(status, "suspend")) {
        forget_readings(gpu);
        sample_number(sample, "gpu_util", 0);
        sample_number(sample, "gpu_power_limit", gpu->gauges.power_limit_w);
    } else {
        look_while_awake(gpu, driver, files, sample);
    }
    return NULL;
}

static void judge(struct drm_gpu *gpu, const char *fault, struct sample *sample)
{
    char errors[64];
    snprintf(errors, sizeof(errors), "%.0f uncorrectable ECC errors", gpu->uncorrected);
    if (!fault && gpu->uncorrected > 0)
        fault = gpu->uncorrected == 1 ? "an uncorrectable ECC error" : errors;
    if (fault && !gpu->is_faulty)
        log_error("%s is unhealthy and takes no new work: %s", gpu->part, fault);
    gpu->is_faulty = fault;
    if (!fault) {
        sample_boolean(sample, "gpu_healthy", true);
        return;
    }
    sample_lasting(sample, "gpu_fault", value_string(fault));
    sample_lasting(sample, "gpu_healthy", value_boolean(false));
}

void drm_gpu_look(struct drm_gpu *gpu, const struct drm_device *device, struct sysfs *files,
                  struct sample *sample)
{
    sample_start_part(sample, gpu->part);
    ARRAY_EACH (item, &gpu->identity.items)
        sample_lasting(sample, item->name, item->value);
    if (!device) { /* if it comes back, its driver counts from zero */
        forget_readings(gpu);
        gpu->corrected = gpu->uncorrected = NAN;
        judge(gpu, "its driver no longer offers it", sample);
        return;
    }
    const char *fault = look_at_card(gpu, device->driver, files, sample);
    sample_number(sample, "gpu_ecc_corrected", gpu->corrected);
    sample_number(sample, "gpu_ecc_uncorrected", gpu->uncorrected);
    judge(gpu, fault, sample);
}
