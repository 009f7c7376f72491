/* Memory that is allocated at once: plain, pitched, managed and virtual, and arrays. */
#include "names.h"

enum {
    PITCH_BYTES = 512
};

static size_t product(size_t a, size_t b)
{
    return b && a > BUDGET_MOST_BYTES / b ? BUDGET_MOST_BYTES : a * b;
}

static size_t pitch_of(size_t width)
{
    return product(width / PITCH_BYTES + (width % PITCH_BYTES != 0), PITCH_BYTES);
}

enum cuda_status cuMemAlloc_v2(uint64_t *address, size_t size)
{
    struct attempt attempt = attempt_for(size);
    while (attempt_goes_on(&attempt))
        attempt.status = CUDA(cuMemAlloc_v2, address, size);
    return names_add(NAME_ADDRESS, address, &attempt);
}

enum cuda_status cuMemAllocPitch_v2(uint64_t *address, size_t *pitch, size_t width, size_t height,
                                    unsigned element_size)
{
    struct attempt attempt = attempt_for(product(pitch_of(width), height));
    while (attempt_goes_on(&attempt))
        attempt.status = CUDA(cuMemAllocPitch_v2, address, pitch, width, height, element_size);
    return names_add(NAME_ADDRESS, address, &attempt);
}

/* All of it could move to the device. */
enum cuda_status cuMemAllocManaged(uint64_t *address, size_t size, unsigned flags)
{
    struct attempt attempt = attempt_for(size);
    while (attempt_goes_on(&attempt))
        attempt.status = CUDA(cuMemAllocManaged, address, size, flags);
    return names_add(NAME_ADDRESS, address, &attempt);
}

enum cuda_status cuMemFree_v2(uint64_t address)
{
    struct name *taken = names_take(NAME_ADDRESS, address, 1);
    return names_conclude(taken, CUDA(cuMemFree_v2, address));
}

enum cuda_status cuMemCreate(uint64_t *handle, size_t size,
                             const struct cuda_properties *properties, uint64_t flags)
{
    bool is_on_device = properties && properties->location_type == CUDA_ON_DEVICE;
    struct attempt attempt = attempt_for(is_on_device ? size : 0);
    while (attempt_goes_on(&attempt))
        attempt.status = CUDA(cuMemCreate, handle, size, properties, flags);
    return names_add(NAME_HANDLE, handle, &attempt);
}

enum cuda_status cuMemMap(uint64_t address, size_t size, size_t offset, uint64_t handle,
                          uint64_t flags)
{
    enum cuda_status status = CUDA(cuMemMap, address, size, offset, handle, flags);
    if (status == CUDA_OK)
        names_add_alias(NAME_HANDLE, handle, NAME_MAPPING, address, size);
    return status;
}

enum cuda_status cuMemRetainAllocationHandle(uint64_t *handle, uint64_t address)
{
    enum cuda_status status = CUDA(cuMemRetainAllocationHandle, handle, address);
    if (status == CUDA_OK)
        names_add_alias(NAME_MAPPING, address, NAME_HANDLE, *handle, 1);
    return status;
}

enum cuda_status cuMemUnmap(uint64_t address, size_t size)
{
    struct name *taken = names_take(NAME_MAPPING, address, size);
    return names_conclude(taken, CUDA(cuMemUnmap, address, size));
}

enum cuda_status cuMemRelease(uint64_t handle)
{
    struct name *taken = names_take(NAME_HANDLE, handle, 1);
    return names_conclude(taken, CUDA(cuMemRelease, handle));
}

/* Exact for plain numbers, and enough for the packed, compressed and video formats. */
static size_t channel_bytes(int format)
{
    return format == 0x01 || format == 0x08                     ? 1
           : format == 0x03 || format == 0x0a || format == 0x20 ? 4
                                                                : 2;
}

static size_t at_level(size_t extent, unsigned level)
{
    return extent >> level ? extent >> level : 1;
}

static size_t size_of(const struct cuda_array_3d *shape, unsigned levels)
{
    if (!shape || shape->flags & CUDA_ARRAY_IS_UNBACKED)
        return 0;
    size_t size = 0, element = channel_bytes(shape->format) * shape->channels;
    for (unsigned level = 0; level == 0 || (level < levels && level < 32); level++) {
        size_t depth = at_level(shape->depth, shape->flags & CUDA_ARRAY_IS_LAYERED ? 0 : level);
        size += product(product(at_level(shape->width, level), element),
                        product(at_level(shape->height, level), depth));
    }
    return size;
}

enum cuda_status cuArrayCreate_v2(uint64_t *array, const struct cuda_array_2d *shape)
{
    struct attempt attempt =
        attempt_for(shape ? size_of(&(struct cuda_array_3d){shape->width, shape->height, 0,
                                                            shape->format, shape->channels},
                                    1)
                          : 0);
    while (attempt_goes_on(&attempt))
        attempt.status = CUDA(cuArrayCreate_v2, array, shape);
    return names_add(NAME_ARRAY, array, &attempt);
}

enum cuda_status cuArray3DCreate_v2(uint64_t *array, const struct cuda_array_3d *shape)
{
    struct attempt attempt = attempt_for(size_of(shape, 1));
    while (attempt_goes_on(&attempt))
        attempt.status = CUDA(cuArray3DCreate_v2, array, shape);
    return names_add(NAME_ARRAY, array, &attempt);
}

enum cuda_status cuMipmappedArrayCreate(uint64_t *array, const struct cuda_array_3d *shape,
                                        unsigned levels)
{
    struct attempt attempt = attempt_for(size_of(shape, levels));
    while (attempt_goes_on(&attempt))
        attempt.status = CUDA(cuMipmappedArrayCreate, array, shape, levels);
    return names_add(NAME_ARRAY, array, &attempt);
}

enum cuda_status cuArrayDestroy(uint64_t array)
{
    struct name *taken = names_take(NAME_ARRAY, array, 1);
    return names_conclude(taken, CUDA(cuArrayDestroy, array));
}

enum cuda_status cuMipmappedArrayDestroy(uint64_t array)
{
    struct name *taken = names_take(NAME_ARRAY, array, 1);
    return names_conclude(taken, CUDA(cuMipmappedArrayDestroy, array));
}
