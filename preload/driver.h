/* The part of CUDA's driver API that the library replaces or calls. Layouts and numbers are those
 * of cuda.h in CUDA 13, and are fixed by the driver's ABI. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "sense/nvml.h"

enum cuda_status {
    CUDA_OK = 0,
    CUDA_INVALID_VALUE = 1,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NOT_FOUND = 500,
    CUDA_NOT_SUPPORTED = 801,
};

enum {
    CUDA_ON_DEVICE = 1, /* a type of location */
    CUDA_MULTIPROCESSORS = 16,
    CUDA_THREADS_PER_MULTIPROCESSOR = 39,
    CUDA_POOL_RESERVED = 5,
    CUDA_POOL_USED = 7,
    CUDA_GRAPHS_RESERVED = 2,
    CUDA_CAPTURE_RELAXED = 2,
    CUDA_LEGACY_STREAM = 1, /* two flags of cuGetProcAddress */
    CUDA_PER_THREAD_STREAM = 2,
    CUDA_ARRAY_IS_LAYERED = 0x01 | 0x04,
    CUDA_ARRAY_IS_UNBACKED = 0x40 | 0x80,
};

struct cuda_array_2d {
    size_t width, height;
    int format;
    unsigned channels;
};

struct cuda_array_3d {
    size_t width, height, depth;
    int format;
    unsigned channels, flags;
};

/* How the properties of both an allocation and a pool begin. */
struct cuda_properties {
    int type, handle_types, location_type, location_id;
};

#pragma GCC visibility push(default)

/* Replaced. */
enum cuda_status cuGetProcAddress(const char *name, void **found, int version, uint64_t flags);
enum cuda_status cuGetProcAddress_v2(const char *name, void **found, int version, uint64_t flags,
                                     int *outcome);
enum cuda_status cuMemAlloc_v2(uint64_t *address, size_t size);
enum cuda_status cuMemAllocPitch_v2(uint64_t *address, size_t *pitch, size_t width, size_t height,
                                    unsigned element_size);
enum cuda_status cuMemAllocManaged(uint64_t *address, size_t size, unsigned flags);
enum cuda_status cuMemFree_v2(uint64_t address);
enum cuda_status cuArrayCreate_v2(uint64_t *array, const struct cuda_array_2d *shape);
enum cuda_status cuArray3DCreate_v2(uint64_t *array, const struct cuda_array_3d *shape);
enum cuda_status cuArrayDestroy(uint64_t array);
enum cuda_status cuMipmappedArrayCreate(uint64_t *array, const struct cuda_array_3d *shape,
                                        unsigned levels);
enum cuda_status cuMipmappedArrayDestroy(uint64_t array);
enum cuda_status cuCtxDestroy_v2(void *context);
enum cuda_status cuDevicePrimaryCtxRelease(int device);
enum cuda_status cuDevicePrimaryCtxRelease_v2(int device);
enum cuda_status cuDevicePrimaryCtxReset(int device);
enum cuda_status cuDevicePrimaryCtxReset_v2(int device);
enum cuda_status cuMemCreate(uint64_t *handle, size_t size,
                             const struct cuda_properties *properties, uint64_t flags);
enum cuda_status cuMemRetainAllocationHandle(uint64_t *handle, uint64_t address);
enum cuda_status cuMemRelease(uint64_t handle);
enum cuda_status cuMemMap(uint64_t address, size_t size, size_t offset, uint64_t handle,
                          uint64_t flags);
enum cuda_status cuMemUnmap(uint64_t address, size_t size);
enum cuda_status cuMemAllocAsync(uint64_t *address, size_t size, void *stream);
enum cuda_status cuMemAllocAsync_ptsz(uint64_t *address, size_t size, void *stream);
enum cuda_status cuMemAllocFromPoolAsync(uint64_t *address, size_t size, void *pool, void *stream);
enum cuda_status cuMemAllocFromPoolAsync_ptsz(uint64_t *address, size_t size, void *pool,
                                              void *stream);
enum cuda_status cuMemFreeAsync(uint64_t address, void *stream);
enum cuda_status cuMemFreeAsync_ptsz(uint64_t address, void *stream);
enum cuda_status cuMemPoolCreate(void **pool, const struct cuda_properties *properties);
enum cuda_status cuMemPoolDestroy(void *pool);
enum cuda_status cuMemPoolTrimTo(void *pool, size_t size);
enum cuda_status cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes);
enum cuda_status cuDeviceTotalMem_v2(size_t *bytes, int device);
enum nvml_status nvmlDeviceGetMemoryInfo(struct nvml_device *device, struct nvml_memory *memory);
enum nvml_status nvmlDeviceGetMemoryInfo_v2(struct nvml_device *device,
                                            struct nvml_memory_v2 *memory);

/* Only called. */
enum cuda_status cuDeviceGetAttribute(int *value, int attribute, int device);
enum cuda_status cuCtxGetCurrent(void **context);
enum cuda_status cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active);
enum cuda_status cuDevicePrimaryCtxRetain(void **context, int device);
enum cuda_status cuDeviceGetDefaultMemPool(void **pool, int device);
enum cuda_status cuDeviceGetMemPool(void **pool, int device);
enum cuda_status cuMemPoolGetAttribute(void *pool, int attribute, uint64_t *value);
enum cuda_status cuDeviceGetGraphMemAttribute(int device, int attribute, uint64_t *value);
enum cuda_status cuDeviceGraphMemTrim(int device);
enum cuda_status cuStreamIsCapturing(void *stream, int *is_capturing);
enum cuda_status cuThreadExchangeStreamCaptureMode(int *mode);
enum cuda_status cuStreamSynchronize(void *stream);
enum nvml_status nvmlDeviceGetUUID(struct nvml_device *device, char *text, unsigned size);

#pragma GCC visibility pop

#define CUDA_LIBRARY "libcuda.so.1"
#define NVML_LIBRARY "libnvidia-ml.so.1"

/* A function of the library with that file name, if the program has loaded it; else NULL. */
void *driver_find(const char *library, const char *name, void *_Atomic *cache);

#define DRIVER_CALL(library, otherwise, name, ...)                                                 \
    __extension__({                                                                                \
        static void *_Atomic cache;                                                                \
        __typeof__(name) *call = (__typeof__(name) *)driver_find(library, #name, &cache);          \
        call ? call(__VA_ARGS__) : (otherwise);                                                    \
    })

/* Each calls the driver's own function, and never the replacement. */
#define CUDA(name, ...) DRIVER_CALL(CUDA_LIBRARY, CUDA_NOT_SUPPORTED, name, __VA_ARGS__)
#define NVML(name, ...) DRIVER_CALL(NVML_LIBRARY, NVML_NOT_SUPPORTED, name, __VA_ARGS__)
