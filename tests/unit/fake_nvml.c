/* Stands in for libnvidia-ml.so.1. A test steers it with files in the folder $FAKE_NVML, each
 * holding one number, which are read at every call:
 *
 *   gpus        how many there are (2)     init     the status of nvmlInit_v2
 *   hang        calls block while it is 1  old      as a driver without the newer calls
 *   gpuN.NAME   a value, or `status`, which every call about that GPU returns, or `xid`, an event
 *               that is delivered once
 *
 * A GPU's value of -1 is not supported. With `mig` it is in that mode, and `slotN` is then the
 * number of GPU slices of the instance in that slot. fake_card.h has its processes. */
#include "fake_card.h"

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
    SLOTS = 7,
    NOT_FOUND = 6,
    IN_USE = 19,
    NO_ROOM = 23,
};

/* A GPU, or any of the handles of one of its instances. */
struct nvml_device {
    int index;
    int slot; /* -1 for the GPU */
};

#define HANDLES(i)                                                                                 \
    {                                                                                              \
        {i, -1}, {i, 0}, {i, 1}, {i, 2}, {i, 3}, {i, 4}, {i, 5},                                   \
        {                                                                                          \
            i, 6                                                                                   \
        }                                                                                          \
    }
static struct nvml_device handles[GPU_LIMIT][1 + SLOTS] = {
    HANDLES(0), HANDLES(1), HANDLES(2), HANDLES(3), HANDLES(4), HANDLES(5), HANDLES(6), HANDLES(7)};

/* Those of an H100, by NVML's kinds. */
static const struct {
    const char *name;
    unsigned id, slices, eighths, most;
} profiles[] = {
    {"1g.10gb", 19, 1, 1, 7}, {"2g.20gb", 14, 2, 2, 3}, {"3g.40gb", 9, 3, 4, 2},
    {"4g.40gb", 5, 4, 4, 1},  {"7g.80gb", 0, 7, 8, 1},
};

static long long value(const struct nvml_device *gpu, const char *name, long long otherwise)
{
    return gpu ? fake_read(otherwise, "gpu%d.%s", gpu->index, name)
               : fake_read(otherwise, "%s", name);
}

/* The kind of the instance in that slot, or -1. */
static int kind_in(int gpu, int slot)
{
    long long slices = fake_read(0, "gpu%d.slot%d", gpu, slot);
    return slices == 7 ? 4 : (int)slices - 1;
}

/* An instance that a test has made comes with its compute instance. */
static bool is_bare(const struct nvml_device *instance)
{
    return fake_read(0, "gpu%d.bare%d", instance->index, instance->slot);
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
    *gpu = handles[index % GPU_LIMIT];
    return status_of(*gpu, "handle");
}

CALL(nvmlDeviceGetHandleByUUID, const char *uuid, struct nvml_device **gpu)
{
    return nvmlDeviceGetHandleByIndex_v2((unsigned)strtoul(strrchr(uuid, '-') + 1, NULL, 10), gpu);
}

CALL(nvmlDeviceGetName, struct nvml_device *gpu, char *text, unsigned size)
{
    int kind = gpu->slot < 0 ? -1 : kind_in(gpu->index, gpu->slot);
    snprintf(text, size, "NVIDIA H100 80GB HBM3%s%s", kind < 0 ? "" : " MIG ",
             kind < 0 ? "" : profiles[kind].name);
    return status_of(gpu, "name");
}

CALL(nvmlDeviceGetUUID, struct nvml_device *gpu, char *text, unsigned size)
{
    if (gpu->slot < 0)
        snprintf(text, size, "GPU-00000000-0000-0000-0000-%012d", gpu->index);
    else
        snprintf(text, size, "MIG-%d-%d", gpu->index, gpu->slot);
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
    int kind = gpu->slot < 0 ? -1 : kind_in(gpu->index, gpu->slot);
    *memory = fake_memory(gpu->index);
    if (kind >= 0)
        memory->total = memory->free = profiles[kind].eighths * (9984ULL << 20);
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

/* With `processes`, so many more that hold nothing. */
CALL(nvmlDeviceGetComputeRunningProcesses_v3, struct nvml_device *gpu, unsigned *count,
     struct nvml_process *list)
{
    struct nvml_process all[FAKE_MOST_PROCESSES];
    unsigned room = *count;
    *count = fake_list(gpu->index, gpu->slot, all);
    for (long long more = value(gpu, "processes", 0); more > 0 && *count < FAKE_MOST_PROCESSES;
         more--)
        all[(*count)++] = (struct nvml_process){1000000000 + (unsigned)more};
    if (*count && *count <= room)
        memcpy(list, all, *count * sizeof(*all));
    enum nvml_status status = status_of(gpu, "processes");
    return status == NVML_OK && *count > room ? NVML_INSUFFICIENT_SIZE : status;
}

CALL(nvmlDeviceGetMigMode, struct nvml_device *gpu, unsigned *current, unsigned *pending)
{
    *current = *pending = (unsigned)value(gpu, "mig", 0);
    return status_of(gpu, "mig");
}

CALL(nvmlDeviceGetMigDeviceHandleByIndex, struct nvml_device *gpu, unsigned slot,
     struct nvml_device **instance)
{
    if (slot >= SLOTS || kind_in(gpu->index, (int)slot) < 0 || is_bare(gpu + 1 + slot))
        return (enum nvml_status)NOT_FOUND;
    *instance = gpu + 1 + slot;
    return NVML_OK;
}

CALL(nvmlDeviceGetGpuInstanceProfileInfoV, struct nvml_device *gpu, unsigned kind,
     struct nvml_mig_profile *profile)
{
    if (!value(gpu, "mig", 0) || kind > 4 || profile->version != 0x02000098)
        return NVML_NOT_SUPPORTED;
    *profile = (struct nvml_mig_profile){profile->version, profiles[kind].id, 0,
                                         profiles[kind].slices, profiles[kind].most};
    snprintf(profile->name, sizeof(profile->name), "MIG %s", profiles[kind].name);
    return NVML_OK;
}

CALL(nvmlDeviceGetGpuInstances, struct nvml_device *gpu, unsigned id, struct nvml_device **list,
     unsigned *count)
{
    *count = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        int kind = kind_in(gpu->index, slot);
        if (kind >= 0 && profiles[kind].id == id)
            list[(*count)++] = gpu + 1 + slot;
    }
    return status_of(gpu, "repartition");
}

CALL(nvmlDeviceCreateGpuInstance, struct nvml_device *gpu, unsigned id, struct nvml_device **made)
{
    unsigned wanted = 0;
    while (wanted < 4 && profiles[wanted].id != id)
        wanted++;
    unsigned slices = profiles[wanted].slices, eighths = profiles[wanted].eighths;
    for (int slot = SLOTS - 1; slot >= 0; slot--) {
        int kind = kind_in(gpu->index, slot);
        slices += kind < 0 ? 0 : profiles[kind].slices;
        eighths += kind < 0 ? 0 : profiles[kind].eighths;
        if (kind < 0)
            *made = gpu + 1 + slot;
    }
    if (slices > 7 || eighths > 8)
        return (enum nvml_status)NO_ROOM;
    fake_write(1, "gpu%d.bare%d", gpu->index, (*made)->slot);
    fake_write(profiles[wanted].slices, "gpu%d.slot%d", gpu->index, (*made)->slot);
    return NVML_OK;
}

CALL(nvmlGpuInstanceDestroy, struct nvml_device *instance)
{
    if (!is_bare(instance))
        return (enum nvml_status)IN_USE;
    fake_write(0, "gpu%d.slot%d", instance->index, instance->slot);
    return NVML_OK;
}

CALL(nvmlGpuInstanceGetComputeInstanceProfileInfo, struct nvml_device *instance, unsigned kind,
     unsigned engines, struct nvml_compute_profile *profile)
{
    if (engines || (int)kind > kind_in(instance->index, instance->slot))
        return NVML_NOT_SUPPORTED;
    *profile =
        (struct nvml_compute_profile){kind, profiles[kind].slices, 1, 16 * profiles[kind].slices};
    return NVML_OK;
}

CALL(nvmlGpuInstanceGetComputeInstances, struct nvml_device *instance, unsigned id,
     struct nvml_device **list, unsigned *count)
{
    *list = instance;
    *count = !is_bare(instance) && (int)id == kind_in(instance->index, instance->slot);
    return NVML_OK;
}

/* Only one that has all of its instance. */
CALL(nvmlGpuInstanceCreateComputeInstance, struct nvml_device *instance, unsigned id,
     struct nvml_device **made)
{
    if ((int)id != kind_in(instance->index, instance->slot))
        return NVML_NOT_SUPPORTED;
    fake_write(0, "gpu%d.bare%d", instance->index, instance->slot);
    *made = instance;
    return NVML_OK;
}

CALL(nvmlComputeInstanceDestroy, struct nvml_device *instance)
{
    if (fake_list(instance->index, instance->slot, (struct nvml_process[FAKE_MOST_PROCESSES]){0}))
        return (enum nvml_status)IN_USE;
    fake_write(1, "gpu%d.bare%d", instance->index, instance->slot);
    return NVML_OK;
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
    for (int index = 0; index < GPU_LIMIT; index++) {
        long long xid = value(handles[index], "xid", 0);
        if (xid) {
            fake_write(0, "gpu%d.xid", index);
            *event = (struct nvml_event){handles[index], 8, (unsigned long long)xid};
            return NVML_OK;
        }
    }
    usleep(1000 * wait_ms);
    return NVML_TIMEOUT;
}
