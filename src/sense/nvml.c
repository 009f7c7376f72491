#include "sense/nvml.h"

#include <dlfcn.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"

#define AT(call) offsetof(struct nvml, call)

/* Where a call has several rows, the first that the library has is used. */
static const struct {
    size_t offset;
    const char *name;
} symbols[] = {
    {AT(error_string), "nvmlErrorString"},
    {AT(init), "nvmlInit_v2"},
    {AT(shutdown), "nvmlShutdown"},
    {AT(driver_version), "nvmlSystemGetDriverVersion"},
    {AT(cuda_version), "nvmlSystemGetCudaDriverVersion"},
    {AT(count), "nvmlDeviceGetCount_v2"},
    {AT(handle), "nvmlDeviceGetHandleByIndex_v2"},
    {AT(handle_of), "nvmlDeviceGetHandleByUUID"},
    {AT(name), "nvmlDeviceGetName"},
    {AT(uuid), "nvmlDeviceGetUUID"},
    {AT(pci), "nvmlDeviceGetPciInfo_v3"},
    {AT(compute_capability), "nvmlDeviceGetCudaComputeCapability"},
    {AT(memory), "nvmlDeviceGetMemoryInfo"},
    {AT(memory_v2), "nvmlDeviceGetMemoryInfo_v2"},
    {AT(utilization), "nvmlDeviceGetUtilizationRates"},
    {AT(encoder_use), "nvmlDeviceGetEncoderUtilization"},
    {AT(decoder_use), "nvmlDeviceGetDecoderUtilization"},
    {AT(processes), "nvmlDeviceGetComputeRunningProcesses_v3"},
    {AT(processes), "nvmlDeviceGetComputeRunningProcesses_v2"},
    {AT(mps_processes), "nvmlDeviceGetMPSComputeRunningProcesses_v3"},
    {AT(mps_processes), "nvmlDeviceGetMPSComputeRunningProcesses_v2"},
    {AT(mig_mode), "nvmlDeviceGetMigMode"},
    {AT(mig_handle), "nvmlDeviceGetMigDeviceHandleByIndex"},
    {AT(mig_profile), "nvmlDeviceGetGpuInstanceProfileInfoV"},
    {AT(partitions), "nvmlDeviceGetGpuInstances"},
    {AT(partition_create), "nvmlDeviceCreateGpuInstance"},
    {AT(partition_destroy), "nvmlGpuInstanceDestroy"},
    {AT(compute_profile), "nvmlGpuInstanceGetComputeInstanceProfileInfo"},
    {AT(computes), "nvmlGpuInstanceGetComputeInstances"},
    {AT(compute_create), "nvmlGpuInstanceCreateComputeInstance"},
    {AT(compute_destroy), "nvmlComputeInstanceDestroy"},
    {AT(power_mw), "nvmlDeviceGetPowerUsage"},
    {AT(power_limit_mw), "nvmlDeviceGetEnforcedPowerLimit"},
    {AT(energy_mj), "nvmlDeviceGetTotalEnergyConsumption"},
    {AT(temperature), "nvmlDeviceGetTemperature"},
    {AT(clock_mhz), "nvmlDeviceGetClockInfo"},
    {AT(clock_reasons), "nvmlDeviceGetCurrentClocksEventReasons"},
    {AT(clock_reasons), "nvmlDeviceGetCurrentClocksThrottleReasons"},
    {AT(nvlink_state), "nvmlDeviceGetNvLinkState"},
    {AT(nvlink_version), "nvmlDeviceGetNvLinkVersion"},
    {AT(nvlink_peer), "nvmlDeviceGetNvLinkRemotePciInfo_v2"},
    {AT(nvlink_peer_kind), "nvmlDeviceGetNvLinkRemoteDeviceType"},
    {AT(common_ancestor), "nvmlDeviceGetTopologyCommonAncestor"},
    {AT(fabric), "nvmlDeviceGetGpuFabricInfo"},
    {AT(fabric_v2), "nvmlDeviceGetGpuFabricInfoV"},
    {AT(pcie_generation), "nvmlDeviceGetCurrPcieLinkGeneration"},
    {AT(pcie_width), "nvmlDeviceGetCurrPcieLinkWidth"},
    {AT(pcie_replays), "nvmlDeviceGetPcieReplayCounter"},
    {AT(ecc_errors), "nvmlDeviceGetTotalEccErrors"},
    {AT(remapped_rows), "nvmlDeviceGetRemappedRows"},
    {AT(fields), "nvmlDeviceGetFieldValues"},
    {AT(events_create), "nvmlEventSetCreate"},
    {AT(events_register), "nvmlDeviceRegisterEvents"},
    {AT(events_wait), "nvmlEventSetWait_v2"},
    {AT(events_free), "nvmlEventSetFree"},
};

bool nvml_load(struct nvml *nvml)
{
    *nvml = (struct nvml){0};
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return false;
    for (size_t i = COUNT_OF(symbols); i-- > 0;) {
        void *address = dlsym(library, symbols[i].name);
        if (address)
            memcpy((char *)nvml + symbols[i].offset, &address, sizeof(address));
    }
    return nvml->error_string && nvml->init && nvml->shutdown;
}

double nvml_field(const struct nvml *nvml, struct nvml_device *device, unsigned id)
{
    struct nvml_field field = {.id = id};
    if (NVML_CALL(nvml, fields, device, 1, &field) != NVML_OK || field.status != NVML_OK)
        return NAN;
    switch (field.type) {
    case NVML_DOUBLE:
        return field.value.as_double;
    case NVML_UINT:
        return field.value.as_uint;
    case NVML_ULONG:
        return (double)field.value.as_ulong;
    case NVML_ULLONG:
        return (double)field.value.as_ullong;
    case NVML_LLONG:
        return (double)field.value.as_llong;
    case NVML_INT:
        return field.value.as_int;
    }
    return NAN;
}
