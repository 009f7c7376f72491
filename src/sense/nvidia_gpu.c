#include "sense/nvidia_gpu.h"

#include <stdio.h>

#include "os/log.h"
#include "sense/nvidia_use.h"

/* Whether a call about this GPU succeeded. */
#define ASK(gpu, call, ...) succeeded(gpu, NVML_CALL((gpu)->nvml, call, (gpu)->handle, __VA_ARGS__))

/* The errors that NVIDIA's Xid catalog cures with a reset of the GPU or host, apart from 109, which
 * a job can cause. The others are harmless or an application's own, such as a bad address (13, 31),
 * so no job retires a GPU by crashing. Where it could go either way, a newer driver names a
 * recovery action. */
static const unsigned fatal_xids[] = {
    46, 48, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158,
};

enum lasting_fault {
    FAULT_UNREACHABLE = 1 << 0,
    FAULT_REMAP = 1 << 1,
    FAULT_RECOVERY = 1 << 2,
};

/* Each new fault reads differently from the last, so that it ends an undrain of the one before. */
static void fail(struct nvidia_gpu *gpu, const char *why)
{
    if (!gpu->fault[0])
        log_error("%s is unhealthy and takes no new work: %s; reset it, or undrain it", gpu->part,
                  why);
    snprintf(gpu->fault, sizeof(gpu->fault), "%s", why);
}

static void fail_once(struct nvidia_gpu *gpu, enum lasting_fault kind, const char *why)
{
    if (!(gpu->faults_seen & kind))
        fail(gpu, why);
    gpu->faults_seen |= kind;
}

static bool succeeded(struct nvidia_gpu *gpu, enum nvml_status status)
{
    if (status == NVML_GPU_IS_LOST || status == NVML_RESET_REQUIRED)
        fail_once(gpu, FAULT_UNREACHABLE, gpu->nvml->error_string(status));
    return status == NVML_OK;
}

void nvidia_gpu_note_xid(struct nvidia_gpu *gpu, unsigned long long xid)
{
    if (xid != gpu->last_xid)
        log_warning("%s reported Xid %llu", gpu->part, xid);
    gpu->last_xid = xid;
    for (size_t i = 0; i < COUNT_OF(fatal_xids); i++) {
        char why[64];
        if (xid != fatal_xids[i])
            continue;
        gpu->fatal_xid = fatal_xids[i];
        if (++gpu->fatal_xid_count == 1)
            snprintf(why, sizeof(why), "Xid %llu", xid);
        else
            snprintf(why, sizeof(why), "Xid %llu, the last of %u fatal ones", xid,
                     gpu->fatal_xid_count);
        fail(gpu, why);
    }
}

static void note_uncorrected(struct nvidia_gpu *gpu, unsigned long long errors)
{
    char why[64];
    snprintf(why, sizeof(why), "%llu uncorrectable ECC errors", errors);
    if (errors > gpu->uncorrected_errors)
        fail(gpu, errors == 1 ? "an uncorrectable ECC error" : why);
    gpu->uncorrected_errors = errors;
}

static bool read_memory(struct nvidia_gpu *gpu, struct nvml_memory_v2 *memory, bool *has_reserved)
{
    *memory = (struct nvml_memory_v2){.version = NVML_MEMORY_V2};
    *has_reserved = ASK(gpu, memory_v2, memory);
    struct nvml_memory old;
    if (*has_reserved || !ASK(gpu, memory, &old))
        return *has_reserved;
    *memory = (struct nvml_memory_v2){.total = old.total, .free = old.free, .used = old.used};
    return true;
}

static double in_mib(unsigned long long bytes)
{
    return (double)(bytes >> 20);
}

static void read_identity(struct nvidia_gpu *gpu, struct sysfs *files)
{
    struct sample *identity = &gpu->identity;
    char text[NVML_TEXT_SIZE];
    int major, minor;
    if (NVML_CALL(gpu->nvml, driver_version, text, sizeof(text)) == NVML_OK)
        sample_text(identity, "gpu_driver_version", slice_of(text));
    if (NVML_CALL(gpu->nvml, cuda_version, &major) == NVML_OK) {
        snprintf(text, sizeof(text), "%d.%d", major / 1000, major % 1000 / 10);
        sample_text(identity, "gpu_cuda_version", slice_of(text));
    }
    if (ASK(gpu, name, text, sizeof(text)))
        sample_text(identity, "gpu_model", slice_of(text));
    if (ASK(gpu, uuid, text, sizeof(text)))
        sample_text(identity, "gpu_uuid", slice_of(text));
    if (ASK(gpu, compute_capability, &major, &minor))
        sample_number(identity, "gpu_compute_capability", (10 * major + minor) / 10.0);
    struct nvml_memory_v2 memory;
    bool has_reserved;
    if (read_memory(gpu, &memory, &has_reserved))
        sample_number(identity, "gpu_mem_total", in_mib(memory.total));
    struct nvml_pci pci;
    if (ASK(gpu, pci, &pci)) {
        sample_text(identity, "gpu_pci_bus_id", slice_of(pci.bus_id));
        double node = sysfs_number(files, "/sys/bus/pci/devices/%04x:%02x:%02x.0/numa_node",
                                   pci.domain, pci.bus, pci.device);
        if (node >= 0)
            sample_number(identity, "device_numa_node", node);
    }
}

bool nvidia_gpu_open(struct nvidia_gpu *gpu, const struct nvml *nvml, unsigned index,
                     struct nvml_events *events, struct sysfs *files)
{
    struct nvml_device *handle = NULL;
    enum nvml_status status = NVML_CALL(nvml, handle, index, &handle);
    if (status == NVML_NO_PERMISSION)
        return false;
    *gpu = (struct nvidia_gpu){.nvml = nvml, .index = index};
    snprintf(gpu->part, sizeof(gpu->part), "gpu%u", index);
    sample_text(&gpu->identity, "gpu_vendor", SLICE("NVIDIA"));
    if (status != NVML_OK) {
        fail(gpu, nvml->error_string(status));
        return true;
    }
    gpu->handle = handle;
    read_identity(gpu, files);
    gpu->watched = events && ASK(gpu, events_register, NVML_EVENT_XID, events);
    return true;
}

void nvidia_gpu_close(struct nvidia_gpu *gpu)
{
    sample_free(&gpu->identity);
    sample_free(&gpu->links);
}

static void look_at_use(struct nvidia_gpu *gpu, struct sample *sample)
{
    struct nvml_memory_v2 memory;
    bool has_reserved;
    if (read_memory(gpu, &memory, &has_reserved)) {
        sample_number(sample, "gpu_mem_used", in_mib(memory.used));
        sample_number(sample, "gpu_mem_free", in_mib(memory.free));
        sample_number(sample, "gpu_mem_reserved", has_reserved ? in_mib(memory.reserved) : NAN);
    }
    struct nvml_utilization use;
    if (ASK(gpu, utilization, &use)) {
        sample_number(sample, "gpu_util", use.gpu);
        sample_number(sample, "gpu_mem_util", use.memory);
    }
    unsigned number, unused;
    if (ASK(gpu, encoder_use, &number, &unused))
        sample_number(sample, "gpu_encoder_util", number);
    if (ASK(gpu, decoder_use, &number, &unused))
        sample_number(sample, "gpu_decoder_util", number);
    if (ASK(gpu, mig_mode, &number, &unused))
        gpu->is_partitioned = number != 0;
    if (gpu->is_partitioned) /* it must not be given out whole while the driver hangs */
        sample_lasting(sample, "gpu_mig_mode", value_boolean(true));
    else
        sample_boolean(sample, "gpu_mig_mode", false);
    nvml_process_array processes = {0};
    if (succeeded(gpu, nvidia_use_list(gpu->nvml, gpu->handle, &processes)))
        sample_number(sample, "gpu_processes", (double)processes.count);
    ARRAY_FREE(&processes);
}

static void look_at_power(struct nvidia_gpu *gpu, struct sample *sample)
{
    unsigned number;
    unsigned long long wide;
    if (ASK(gpu, power_mw, &number))
        sample_number(sample, "gpu_power", number / 1e3);
    if (ASK(gpu, power_limit_mw, &number))
        sample_number(sample, "gpu_power_limit", number / 1e3);
    if (ASK(gpu, energy_mj, &wide))
        sample_number(sample, "gpu_energy", (double)wide / 1e3);
    if (ASK(gpu, temperature, NVML_SENSOR_GPU, &number))
        sample_number(sample, "gpu_temperature", number);
    double degrees = nvml_field(gpu->nvml, gpu->handle, NVML_FIELD_MEMORY_TEMPERATURE);
    if (degrees > 0) /* a board without the sensor may answer 0 */
        sample_number(sample, "gpu_mem_temperature", degrees);
    if (ASK(gpu, clock_mhz, NVML_SM_CLOCK, &number))
        sample_number(sample, "gpu_sm_clock", number);
    if (ASK(gpu, clock_mhz, NVML_MEMORY_CLOCK, &number))
        sample_number(sample, "gpu_mem_clock", number);
    if (ASK(gpu, clock_reasons, &wide))
        sample_boolean(sample, "gpu_throttled", (wide & NVML_SLOWED_BY_HEAT_OR_FAULT) != 0);
}

static void look_at_links(struct nvidia_gpu *gpu, struct sample *sample)
{
    int active_links = 0;
    bool answered = false;
    for (unsigned link = 0; link < NVML_LINK_LIMIT; link++) {
        int active = 0;
        enum nvml_status status = NVML_CALL(gpu->nvml, nvlink_state, gpu->handle, link, &active);
        answered |= status == NVML_OK || status == NVML_NOT_SUPPORTED;
        active_links += succeeded(gpu, status) && active;
    }
    if (answered && gpu->nvml->nvlink_state)
        sample_number(sample, "gpu_nvlinks", active_links);
    unsigned number;
    if (ASK(gpu, pcie_generation, &number))
        sample_number(sample, "gpu_pcie_generation", number);
    if (ASK(gpu, pcie_width, &number))
        sample_number(sample, "gpu_pcie_width", number);
    if (ASK(gpu, pcie_replays, &number))
        sample_number(sample, "gpu_pcie_replays", number);
}

static void look_at_errors(struct nvidia_gpu *gpu, struct sample *sample)
{
    unsigned long long errors;
    if (ASK(gpu, ecc_errors, NVML_ECC_CORRECTED, NVML_ECC_SINCE_LOAD, &errors))
        sample_number(sample, "gpu_ecc_corrected", (double)errors);
    if (ASK(gpu, ecc_errors, NVML_ECC_UNCORRECTED, NVML_ECC_SINCE_LOAD, &errors)) {
        sample_number(sample, "gpu_ecc_uncorrected", (double)errors);
        note_uncorrected(gpu, errors);
    }
    unsigned corrected, uncorrected, pending, failed;
    if (ASK(gpu, remapped_rows, &corrected, &uncorrected, &pending, &failed)) {
        sample_number(sample, "gpu_remapped_rows_corrected", corrected);
        sample_number(sample, "gpu_remapped_rows_uncorrected", uncorrected);
        sample_boolean(sample, "gpu_remap_failed", failed != 0);
        if (failed)
            fail_once(gpu, FAULT_REMAP, "a faulty memory row could not be replaced");
    }
    double action = nvml_field(gpu->nvml, gpu->handle, NVML_FIELD_RECOVERY_ACTION);
    if (action > 0 && action != NVML_RECOVER_IMEX_DOMAIN) /* that is no fault of this GPU's */
        fail_once(gpu, FAULT_RECOVERY, "its driver asks for a recovery action");
    if (gpu->watched)
        sample_number(sample, "gpu_last_xid", (double)gpu->last_xid);
}

void nvidia_gpu_look(struct nvidia_gpu *gpu, struct sample *sample)
{
    sample_start_part(sample, gpu->part);
    ARRAY_EACH (item, &gpu->identity.items)
        sample_lasting(sample, item->name, item->value);
    ARRAY_EACH (item, &gpu->links.items)
        sample_lasting(sample, item->name, item->value);
    if (gpu->handle) {
        look_at_use(gpu, sample);
        look_at_power(gpu, sample);
        look_at_links(gpu, sample);
        look_at_errors(gpu, sample);
    }
    if (!gpu->fault[0]) {
        sample_boolean(sample, "gpu_healthy", true);
        return;
    }
    sample_lasting(sample, "gpu_fault", value_string(gpu->fault));
    if (gpu->fatal_xid)
        sample_lasting(sample, "gpu_fatal_xid", value_number(gpu->fatal_xid));
    sample_lasting(sample, "gpu_healthy", value_boolean(false));
}
