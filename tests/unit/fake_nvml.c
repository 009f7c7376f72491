/* Stands in for libnvidia-ml.so.1. A test steers it with files in the folder $FAKE_NVML, each
 * holding one number, which are read at every call:
 *
 *   gpus        how many there are (2)     init     the status of nvmlInit_v2
 *   hang        calls block while it is 1  old      as a driver without the newer calls
 *   gpuN.NAME   a value, or `status`, which every call about that GPU returns, or `xid`, an event
 *               that is delivered once
 *
 * A GPU's value of -1 is not supported. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "sense/nvml.h"

#define CALL(name, ...)                                                                            \
    enum nvml_status name(__VA_ARGS__);                                                            \
    enum nvml_status name(__VA_ARGS__)

/* A call that gives one number about a GPU. */
#define GETTER(call, type, name, otherwise)                                                        \
    CALL(call, struct nvml_device *gpu, __typeof__(type) *out)                                     \
    {                                                                                              \
        *out = (type)value(gpu, name, otherwise);                                                  \
        return status_of(gpu, name);                                                               \
    }

enum {
    GPU_LIMIT = 8,
    PATH_SIZE = 4096
};

struct nvml_device {
    int index;
};

static const struct nvml_device gpus[GPU_LIMIT] = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}};

static const char *path_of(char path[PATH_SIZE], const struct nvml_device *gpu, const char *name)
{
    const char *folder = getenv("FAKE_NVML");
    if (!folder)
        abort();
    if (gpu)
        snprintf(path, PATH_SIZE, "%s/gpu%d.%s", folder, gpu->index, name);
    else
        snprintf(path, PATH_SIZE, "%s/%s", folder, name);
    return path;
}

static long long value(const struct nvml_device *gpu, const char *name, long long otherwise)
{
    char path[PATH_SIZE];
    char text[32];
    FILE *file = fopen(path_of(path, gpu, name), "re");
    if (!file)
        return otherwise;
    long long number = fgets(text, sizeof(text), file) ? strtoll(text, NULL, 10) : otherwise;
    fclose(file);
    return number;
}

static void hang_if_told(void)
{
    while (value(NULL, "hang", 0))
        usleep(20000);
}

static enum nvml_status status_of(const struct nvml_device *gpu, const char *name)
{
    hang_if_told();
    return value(gpu, name, 0) == -1 ? NVML_NOT_SUPPORTED
                                     : (enum nvml_status)value(gpu, "status", NVML_OK);
}

const char *nvmlErrorString(enum nvml_status status);
const char *nvmlErrorString(enum nvml_status status)
{
    if (status == NVML_DRIVER_NOT_LOADED)
        return "Driver Not Loaded";
    return status == NVML_GPU_IS_LOST ? "GPU is lost" : "Unknown Error";
}

CALL(nvmlInit_v2, void)
{
    hang_if_told();
    return (enum nvml_status)value(NULL, "init", NVML_OK);
}

CALL(nvmlShutdown, void)
{
    return NVML_OK;
}

CALL(nvmlSystemGetDriverVersion, char *text, unsigned size)
{
    snprintf(text, size, "550.54.15");
    return NVML_OK;
}

CALL(nvmlSystemGetCudaDriverVersion, int *version)
{
    *version = 12040;
    return NVML_OK;
}

CALL(nvmlDeviceGetCount_v2, unsigned *count)
{
    *count = (unsigned)value(NULL, "gpus", 2);
    return NVML_OK;
}

CALL(nvmlDeviceGetHandleByIndex_v2, unsigned index, struct nvml_device **gpu)
{
    *gpu = (struct nvml_device *)&gpus[index % GPU_LIMIT];
    return status_of(*gpu, "handle");
}

CALL(nvmlDeviceGetName, struct nvml_device *gpu, char *text, unsigned size)
{
    snprintf(text, size, "NVIDIA H100 80GB HBM3");
    return status_of(gpu, "name");
}

CALL(nvmlDeviceGetUUID, struct nvml_device *gpu, char *text, unsigned size)
{
    snprintf(text, size, "GPU-00000000-0000-0000-0000-%012d", gpu->index);
    return status_of(gpu, "uuid");
}

CALL(nvmlDeviceGetPciInfo_v3, struct nvml_device *gpu, struct nvml_pci *pci)
{
    *pci = (struct nvml_pci){.bus = 0xa0 + (unsigned)gpu->index};
    snprintf(pci->bus_id, sizeof(pci->bus_id), "00000000:%02X:00.0", pci->bus);
    return status_of(gpu, "pci");
}

CALL(nvmlDeviceGetCudaComputeCapability, struct nvml_device *gpu, int *major, int *minor)
{
    *major = 9;
    *minor = 0;
    return status_of(gpu, "capability");
}

CALL(nvmlDeviceGetMemoryInfo, struct nvml_device *gpu, struct nvml_memory *memory)
{
    memory->total = 81920ULL << 20;
    memory->used = (unsigned long long)(512 + value(gpu, "used_mib", 0)) << 20;
    memory->free = memory->total - memory->used;
    return status_of(gpu, "used_mib");
}

CALL(nvmlDeviceGetMemoryInfo_v2, struct nvml_device *gpu, struct nvml_memory_v2 *memory)
{
    if (value(NULL, "old", 0) || memory->version != 0x02000028)
        return NVML_NOT_SUPPORTED;
    struct nvml_memory old;
    enum nvml_status status = nvmlDeviceGetMemoryInfo(gpu, &old);
    *memory = (struct nvml_memory_v2){memory->version, old.total, 512 << 20, old.free,
                                      old.used - (512 << 20)};
    return status;
}

CALL(nvmlDeviceGetUtilizationRates, struct nvml_device *gpu, struct nvml_utilization *use)
{
    *use = (struct nvml_utilization){(unsigned)value(gpu, "util", 0), 7};
    return status_of(gpu, "util");
}

CALL(nvmlDeviceGetComputeRunningProcesses_v3, struct nvml_device *gpu, unsigned *count, void *list)
{
    (void)list;
    *count = (unsigned)value(gpu, "processes", 0);
    enum nvml_status status = status_of(gpu, "processes");
    return status == NVML_OK && *count ? NVML_INSUFFICIENT_SIZE : status;
}

CALL(nvmlDeviceGetMigMode, struct nvml_device *gpu, unsigned *current, unsigned *pending)
{
    *current = *pending = (unsigned)value(gpu, "mig", 0);
    return status_of(gpu, "mig");
}

/* clang-format off */
GETTER(nvmlDeviceGetPowerUsage, unsigned, "power_mw", 71500)
GETTER(nvmlDeviceGetEnforcedPowerLimit, unsigned, "power_limit_mw", 700000)
GETTER(nvmlDeviceGetTotalEnergyConsumption, unsigned long long, "energy_mj", 9000000000)
GETTER(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "clock_reasons", 1)
GETTER(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, "pcie_generation", 5)
GETTER(nvmlDeviceGetCurrPcieLinkWidth, unsigned, "pcie_width", 16)
/* clang-format on */

CALL(nvmlDeviceGetTemperature, struct nvml_device *gpu, int sensor, unsigned *degrees)
{
    *degrees = sensor == 0 ? (unsigned)value(gpu, "temperature", 34) : 0;
    return status_of(gpu, "temperature");
}

CALL(nvmlDeviceGetClockInfo, struct nvml_device *gpu, int clock, unsigned *mhz)
{
    *mhz = clock == 2 ? 2619 : 1980;
    return status_of(gpu, "clock");
}

CALL(nvmlDeviceGetNvLinkState, struct nvml_device *gpu, unsigned link, int *active)
{
    *active = link < value(gpu, "nvlinks", 18);
    return status_of(gpu, "nvlinks");
}

CALL(nvmlDeviceGetNvLinkVersion, struct nvml_device *gpu, unsigned link, unsigned *version)
{
    (void)link;
    *version = (unsigned)value(gpu, "nvlink_version", 6);
    return status_of(gpu, "nvlink_version");
}

/* All of a GPU's links lead to a switch, or to the GPU that `peer` gives. */
CALL(nvmlDeviceGetNvLinkRemoteDeviceType, struct nvml_device *gpu, unsigned link, int *kind)
{
    (void)link;
    *kind = value(gpu, "peer", GPU_LIMIT) == GPU_LIMIT ? 2 : 0;
    return value(NULL, "old", 0) ? NVML_NOT_SUPPORTED : status_of(gpu, "peer");
}

CALL(nvmlDeviceGetNvLinkRemotePciInfo_v2, struct nvml_device *gpu, unsigned link,
     struct nvml_pci *pci)
{
    (void)link;
    *pci = (struct nvml_pci){.bus = 0xa0 + (unsigned)value(gpu, "peer", GPU_LIMIT)};
    return status_of(gpu, "peer");
}

/* Each four GPUs share a NUMA node, and each two a switch. */
CALL(nvmlDeviceGetTopologyCommonAncestor, struct nvml_device *a, struct nvml_device *b,
     unsigned *level)
{
    *level = a->index / 2 == b->index / 2 ? 10 : a->index / 4 == b->index / 4 ? 40 : 50;
    return status_of(a, "ancestor");
}

/* Without a `clique`, the fabric is the host's own. */
CALL(nvmlDeviceGetGpuFabricInfo, struct nvml_device *gpu, struct nvml_fabric *fabric)
{
    *fabric = (struct nvml_fabric){.clique = (unsigned)value(gpu, "clique", 0),
                                   .state = (unsigned char)value(gpu, "fabric_state", 3)};
    for (int i = 0; fabric->clique && i < NVML_UUID_SIZE; i++)
        fabric->cluster[i] = (unsigned char)(0x11 * i);
    return status_of(gpu, "clique");
}

CALL(nvmlDeviceGetGpuFabricInfoV, struct nvml_device *gpu, struct nvml_fabric_v2 *fabric)
{
    if (value(NULL, "old", 0) || fabric->version != 0x02000024)
        return NVML_NOT_SUPPORTED;
    struct nvml_fabric old;
    enum nvml_status status = nvmlDeviceGetGpuFabricInfo(gpu, &old);
    *fabric = (struct nvml_fabric_v2){fabric->version, {0}, old.status, old.clique, old.state};
    memcpy(fabric->cluster, old.cluster, sizeof(old.cluster));
    return status;
}

CALL(nvmlDeviceGetTotalEccErrors, struct nvml_device *gpu, int kind, int over_lifetime,
     unsigned long long *count)
{
    const char *name = kind == 0 ? "ecc_corrected" : "ecc_uncorrected";
    *count = (unsigned long long)value(gpu, name, 0) + (over_lifetime ? 100 : 0);
    return status_of(gpu, name);
}

CALL(nvmlDeviceGetRemappedRows, struct nvml_device *gpu, unsigned *corrected, unsigned *uncorrected,
     unsigned *pending, unsigned *failed)
{
    *corrected = *uncorrected = *pending = 0;
    *failed = (unsigned)value(gpu, "remap_failed", 0);
    return status_of(gpu, "remap_failed");
}

CALL(nvmlDeviceGetFieldValues, struct nvml_device *gpu, int count, struct nvml_field *fields)
{
    for (struct nvml_field *field = fields; field < fields + count; field++) {
        field->type = NVML_UINT;
        field->status = value(NULL, "old", 0) ? NVML_NOT_SUPPORTED : NVML_OK;
        field->value.as_uint = field->id == 82 ? 41 : (unsigned)value(gpu, "recovery_action", 0);
    }
    return status_of(gpu, "fields");
}

CALL(nvmlEventSetCreate, struct nvml_events **events)
{
    *events = malloc(1);
    return NVML_OK;
}

CALL(nvmlEventSetFree, struct nvml_events *events)
{
    free(events);
    return NVML_OK;
}

CALL(nvmlDeviceRegisterEvents, struct nvml_device *gpu, unsigned long long types,
     struct nvml_events *events)
{
    return events && types == 8 ? status_of(gpu, "events") : NVML_NOT_SUPPORTED;
}

CALL(nvmlEventSetWait_v2, struct nvml_events *events, struct nvml_event *event, unsigned wait_ms)
{
    (void)events;
    for (const struct nvml_device *gpu = gpus; gpu < gpus + GPU_LIMIT; gpu++) {
        char path[PATH_SIZE];
        long long xid = value(gpu, "xid", 0);
        if (xid && unlink(path_of(path, gpu, "xid")) == 0) {
            *event = (struct nvml_event){(struct nvml_device *)gpu, 8, (unsigned long long)xid};
            return NVML_OK;
        }
    }
    usleep(1000 * wait_ms);
    return NVML_TIMEOUT;
}
