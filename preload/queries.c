/* To a program that asks, the card is the size of the slice. So one that takes some part of what it
 * finds does not burst. */
#include <string.h>

#include "budget.h"

static struct nvml_memory as_slice(struct balance balance, unsigned long long card_free_bytes)
{
    int64_t left_bytes = balance.terms.slice_bytes - balance.used_bytes;
    unsigned long long total = (unsigned long long)balance.terms.slice_bytes;
    unsigned long long spare = left_bytes > 0 ? (unsigned long long)left_bytes : 0;
    spare = spare < card_free_bytes ? spare : card_free_bytes;
    return (struct nvml_memory){total, spare, total - spare};
}

enum cuda_status cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    enum cuda_status status = CUDA(cuMemGetInfo_v2, free_bytes, total_bytes);
    if (status != CUDA_OK)
        return status;
    struct nvml_memory memory = as_slice(budget_balance(), free_bytes ? *free_bytes : 0);
    if (free_bytes)
        *free_bytes = memory.free;
    if (total_bytes)
        *total_bytes = memory.total;
    return CUDA_OK;
}

/* PyTorch sizes its address space by this, so it must cover a burst. */
enum cuda_status cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    enum cuda_status status = CUDA(cuDeviceTotalMem_v2, bytes, device);
    if (status == CUDA_OK)
        *bytes = (size_t)account_add(0).terms.burst_bytes;
    return status;
}

/* NVML lists the host's other cards too. */
static bool is_ours(struct nvml_device *device, const struct balance *balance)
{
    char uuid[NVML_TEXT_SIZE];
    return NVML(nvmlDeviceGetUUID, device, uuid, sizeof(uuid)) == NVML_OK &&
           strncmp(uuid, balance->terms.uuid, sizeof(balance->terms.uuid)) == 0;
}

enum nvml_status nvmlDeviceGetMemoryInfo(struct nvml_device *device, struct nvml_memory *memory)
{
    enum nvml_status status = NVML(nvmlDeviceGetMemoryInfo, device, memory);
    struct balance balance = account_add(0);
    if (status == NVML_OK && is_ours(device, &balance))
        *memory = as_slice(balance, memory->free);
    return status;
}

enum nvml_status nvmlDeviceGetMemoryInfo_v2(struct nvml_device *device,
                                            struct nvml_memory_v2 *memory)
{
    enum nvml_status status = NVML(nvmlDeviceGetMemoryInfo_v2, device, memory);
    struct balance balance = account_add(0);
    if (status == NVML_OK && is_ours(device, &balance)) {
        struct nvml_memory ours = as_slice(balance, memory->free);
        *memory = (struct nvml_memory_v2){memory->version, ours.total, 0, ours.free, ours.used};
    }
    return status;
}
