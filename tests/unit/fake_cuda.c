/* Stands in for libcuda.so.1, on the cards of fake_card.h. It has no memory, only accounts of it.
 * A context takes 64 MiB, and a pool grows 32 MiB at a time. These files steer it:
 *
 *   checkpoint, restore    the status of that call, which waits while it is -1
 *
 * With FAKE_OLD it is a driver from before those calls. */
#include <dlfcn.h>
#include <pthread.h>

#include "../../preload/driver.h"
#include "fake_card.h"

#define CALL(name, ...)                                                                            \
    enum cuda_status name(__VA_ARGS__);                                                            \
    enum cuda_status name(__VA_ARGS__)

enum {
    MIB = 1 << 20,
    CONTEXT_BYTES = 64 * MIB,
    POOL_STEP_BYTES = 32 * MIB,
    MOST_BLOCKS = 4096,
    MOST_POOLS = 64,
    ILLEGAL_STATE = 401,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
};

struct pool {
    int64_t reserved_bytes, used_bytes;
    bool keeps;
};

/* Its address, or its handle, is its index in the upper bits. A freed one is used again. */
struct block {
    int64_t bytes;
    int holders;
    struct pool *pool;
    uint64_t mapped_at;
    bool is_virtual;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct block blocks[MOST_BLOCKS];
static struct pool pools[MOST_POOLS];
static size_t pool_count = 1;
static int64_t held_bytes;
static int context_users;
static bool is_capturing, is_capture_spoilt;
static _Thread_local int capture_mode;

static int own_gpu(void)
{
    const char *text = getenv("TUTTI_GPUS");
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static void enter(void)
{
    while (fake_read(0, "%d.state", getpid()))
        usleep(2000);
    pthread_mutex_lock(&mutex);
}

static enum cuda_status leave(enum cuda_status status)
{
    pthread_mutex_unlock(&mutex);
    return status;
}

static bool take(int64_t bytes)
{
    if (bytes > 0 && (unsigned long long)bytes > fake_memory(own_gpu()).free)
        return false;
    fake_write(held_bytes += bytes, "%d.bytes", getpid());
    return true;
}

static enum cuda_status make(uint64_t *name, struct block block)
{
    usleep(1000); /* so that a race has time to show */
    enter();
    size_t index = 1;
    while (index < MOST_BLOCKS && blocks[index].holders)
        index++;
    int64_t lack = block.bytes;
    if (block.pool) {
        lack += block.pool->used_bytes - block.pool->reserved_bytes;
        lack = lack > 0 ? (lack + POOL_STEP_BYTES - 1) / POOL_STEP_BYTES * POOL_STEP_BYTES : 0;
    }
    if (index == MOST_BLOCKS || !take(lack))
        return leave(CUDA_OUT_OF_MEMORY);
    if (block.pool) {
        block.pool->reserved_bytes += lack;
        block.pool->used_bytes += block.bytes;
    }
    block.holders = 1;
    blocks[index] = block;
    *name = (uint64_t)index << 40;
    return leave(CUDA_OK);
}

static enum cuda_status drop(uint64_t name)
{
    enter();
    struct block *block = &blocks[(name >> 40) % MOST_BLOCKS];
    if (!block->holders)
        return leave(CUDA_INVALID_VALUE);
    if (--block->holders == 0 && block->pool)
        block->pool->used_bytes -= block->bytes;
    else if (!block->holders)
        take(-block->bytes);
    return leave(CUDA_OK);
}

static void trim(struct pool *pool)
{
    int64_t kept = (pool->used_bytes + POOL_STEP_BYTES - 1) / POOL_STEP_BYTES * POOL_STEP_BYTES;
    if (kept != pool->reserved_bytes)
        take(kept - pool->reserved_bytes);
    pool->reserved_bytes = kept;
}

/* NOLINTBEGIN(misc-unused-parameters, readability-redundant-declaration) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

CALL(cuInit, unsigned flags)
{
    return CUDA_OK;
}

CALL(cuGetErrorString, int status, const char **text)
{
    *text = status == CUDA_OUT_OF_MEMORY ? "out of memory" : "operation not supported";
    return CUDA_OK;
}

/* A caller of CUDA 14 is given a form of cuMemAlloc that nobody knows yet. */
CALL(cuGetProcAddress, const char *name, void **found, int version, uint64_t flags)
{
    static const struct {
        const char *name;
        void *function;
        int version;
        uint64_t flags;
    } forms[] = {
#define FORM(name, suffix, version, flags) {#name, (void *)name##suffix, version, flags}
        {"cuMemAlloc", (void *)cuInit, 14000},
        FORM(cuGetProcAddress, _v2, 12000, 0),
        FORM(cuMemAlloc, _v2, 3020, 0),
        FORM(cuMemAllocPitch, _v2, 3020, 0),
        FORM(cuMemFree, _v2, 3020, 0),
        FORM(cuArrayCreate, _v2, 3020, 0),
        FORM(cuArray3DCreate, _v2, 3020, 0),
        FORM(cuMemGetInfo, _v2, 3020, 0),
        FORM(cuDeviceTotalMem, _v2, 3020, 0),
        FORM(cuDevicePrimaryCtxReset, _v2, 11000, 0),
        FORM(cuMemAllocAsync, _ptsz, 0, CUDA_PER_THREAD_STREAM),
        FORM(cuMemAllocFromPoolAsync, _ptsz, 0, CUDA_PER_THREAD_STREAM),
        FORM(cuMemFreeAsync, _ptsz, 0, CUDA_PER_THREAD_STREAM),
    };
    for (size_t i = 0; i < sizeof(forms) / sizeof(*forms); i++) {
        if (!strcmp(forms[i].name, name) && version >= forms[i].version &&
            (flags & forms[i].flags) == forms[i].flags) {
            *found = forms[i].function;
            return CUDA_OK;
        }
    }
    /* A dlsym() that is preloaded must not answer this. */
    void *libc = dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD);
    void *(*find)(void *, const char *) = dlsym(libc, "dlsym");
    *found = find(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
    return *found ? CUDA_OK : CUDA_NOT_FOUND;
}

CALL(cuGetProcAddress_v2, const char *name, void **found, int version, uint64_t flags, int *outcome)
{
    return cuGetProcAddress(name, found, version, flags);
}

CALL(cuDeviceGetAttribute, int *value, int attribute, int device)
{
    *value = attribute == CUDA_MULTIPROCESSORS ? 16 : 2048;
    return CUDA_OK;
}

CALL(cuDevicePrimaryCtxRetain, void **context, int device)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    enter();
    fake_write(own_gpu(), "%d.gpu", getpid());
    if (visible && strncmp(visible, "MIG-", 4) == 0)
        fake_write(strtol(strrchr(visible, '-') + 1, NULL, 10), "%d.slot", getpid());
    *context = &context_users;
    return leave(context_users++ || take(CONTEXT_BYTES) ? CUDA_OK : CUDA_OUT_OF_MEMORY);
}

CALL(cuDevicePrimaryCtxRelease, int device)
{
    context_users--;
    return CUDA_OK;
}

CALL(cuDevicePrimaryCtxReset_v2, int device)
{
    for (uint64_t index = 0; index < MOST_BLOCKS; index++) {
        if (blocks[index].holders && !blocks[index].is_virtual && !blocks[index].pool)
            drop(index << 40);
    }
    enter();
    context_users = 0;
    take(-CONTEXT_BYTES);
    return leave(CUDA_OK);
}

CALL(cuDevicePrimaryCtxGetState, int device, unsigned *flags, int *is_active)
{
    *is_active = context_users > 0;
    return CUDA_OK;
}

CALL(cuCtxSetCurrent, void *context)
{
    return CUDA_OK;
}

CALL(cuCtxGetCurrent, void **context)
{
    *context = &context_users;
    return CUDA_OK;
}

CALL(cuMemGetInfo_v2, size_t *free_bytes, size_t *total_bytes)
{
    struct nvml_memory memory = fake_memory(own_gpu());
    *free_bytes = memory.free;
    *total_bytes = memory.total;
    return CUDA_OK;
}

CALL(cuDeviceTotalMem_v2, size_t *bytes, int device)
{
    return cuMemGetInfo_v2(&(size_t){0}, bytes);
}

CALL(cuMemAlloc_v2, uint64_t *address, size_t size)
{
    return make(address, (struct block){(int64_t)size});
}

CALL(cuMemAllocManaged, uint64_t *address, size_t size, unsigned flags)
{
    return cuMemAlloc_v2(address, size);
}

CALL(cuMemAllocPitch_v2, uint64_t *address, size_t *pitch, size_t width, size_t height,
     unsigned element_size)
{
    *pitch = (width + 511) / 512 * 512;
    return cuMemAlloc_v2(address, *pitch * height);
}

/* All are of floats. */
CALL(cuArrayCreate_v2, uint64_t *array, const struct cuda_array_2d *shape)
{
    return cuMemAlloc_v2(array, shape->width * shape->height * shape->channels * 4);
}

CALL(cuArray3DCreate_v2, uint64_t *array, const struct cuda_array_3d *shape)
{
    return cuMemAlloc_v2(array, shape->width * shape->height * shape->depth * shape->channels * 4);
}

CALL(cuMipmappedArrayCreate, uint64_t *array, const struct cuda_array_3d *shape, unsigned levels)
{
    return cuMemAlloc_v2(array, shape->width * shape->height * shape->channels * 4 * 4 / 3);
}

#define DROPS(name, value)                                                                         \
    CALL(name, uint64_t value)                                                                     \
    {                                                                                              \
        return drop(value);                                                                        \
    }

DROPS(cuMemFree_v2, address)
DROPS(cuArrayDestroy, array)
DROPS(cuMipmappedArrayDestroy, array)
DROPS(cuMemRelease, handle)

CALL(cuMemCreate, uint64_t *handle, size_t size, const struct cuda_properties *properties,
     uint64_t flags)
{
    bool is_on_device = properties->location_type == CUDA_ON_DEVICE;
    return make(handle, (struct block){is_on_device ? (int64_t)size : 0, .is_virtual = true});
}

CALL(cuMemAddressReserve, uint64_t *address, size_t size)
{
    static uint64_t next = UINT64_C(1) << 60;
    *address = next;
    next += size;
    return CUDA_OK;
}

CALL(cuMemMap, uint64_t address, size_t size, size_t offset, uint64_t handle, uint64_t flags)
{
    blocks[handle >> 40].mapped_at = address;
    blocks[handle >> 40].holders++;
    return CUDA_OK;
}

CALL(cuMemUnmap, uint64_t address, size_t size)
{
    for (uint64_t index = 0; index < MOST_BLOCKS; index++) {
        if (blocks[index].holders && blocks[index].mapped_at - address < size)
            drop(index << 40);
    }
    return CUDA_OK;
}

CALL(cuDeviceGetMemPool, void **pool, int device)
{
    *pool = pools;
    return CUDA_OK;
}

CALL(cuDeviceGetDefaultMemPool, void **pool, int device)
{
    return cuDeviceGetMemPool(pool, device);
}

CALL(cuMemPoolCreate, void **pool, const struct cuda_properties *properties)
{
    *pool = &pools[pool_count++ % MOST_POOLS];
    return CUDA_OK;
}

CALL(cuMemPoolSetAttribute, struct pool *pool, int attribute, const uint64_t *threshold)
{
    pool->keeps = *threshold;
    return CUDA_OK;
}

CALL(cuThreadExchangeStreamCaptureMode, int *mode)
{
    int before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_OK;
}

CALL(cuStreamBeginCapture_v2, void *stream, int mode)
{
    is_capturing = true;
    return CUDA_OK;
}

CALL(cuStreamEndCapture, void *stream, void **graph)
{
    is_capturing = false;
    return (enum cuda_status)(is_capture_spoilt || capture_mode ? CAPTURE_INVALIDATED : 0);
}

CALL(cuStreamIsCapturing, void *stream, int *is)
{
    *is = is_capturing;
    return CUDA_OK;
}

CALL(cuMemPoolGetAttribute, void *pool, int attribute, uint64_t *value)
{
    if (is_capturing && capture_mode != CUDA_CAPTURE_RELAXED) {
        is_capture_spoilt = true;
        return (enum cuda_status)CAPTURE_UNSUPPORTED;
    }
    const struct pool *own = pool;
    *value = (uint64_t)(attribute == CUDA_POOL_USED ? own->used_bytes : own->reserved_bytes);
    return CUDA_OK;
}

CALL(cuMemPoolTrimTo, void *pool, size_t size)
{
    enter();
    trim(pool);
    return leave(CUDA_OK);
}

CALL(cuStreamSynchronize, void *stream)
{
    enter();
    for (struct pool *pool = pools; pool < pools + MOST_POOLS; pool++) {
        if (!pool->keeps)
            trim(pool);
    }
    return leave(CUDA_OK);
}

#define STREAMED(suffix)                                                                           \
    CALL(cuMemAllocFromPoolAsync##suffix, uint64_t *address, size_t size, void *pool,              \
         void *stream)                                                                             \
    {                                                                                              \
        return make(address, (struct block){(int64_t)size, .pool = pool});                         \
    }                                                                                              \
    CALL(cuMemAllocAsync##suffix, uint64_t *address, size_t size, void *stream)                    \
    {                                                                                              \
        return make(address, (struct block){(int64_t)size, .pool = pools});                        \
    }                                                                                              \
    CALL(cuMemFreeAsync##suffix, uint64_t address, void *stream)                                   \
    {                                                                                              \
        return drop(address);                                                                      \
    }

STREAMED()
STREAMED(_ptsz)

#ifndef FAKE_OLD
static enum cuda_status turn(int pid, int from, int to, const char *control)
{
    long long status;
    while ((status = control ? fake_read(0, "%s", control) : 0) < 0)
        usleep(2000);
    if (fake_read(0, "%d.state", pid) != from)
        return (enum cuda_status)ILLEGAL_STATE;
    if (status == CUDA_OK)
        fake_write(to, "%d.state", pid);
    return (enum cuda_status)status;
}

CALL(cuCheckpointProcessLock, int pid, void *options)
{
    return turn(pid, 0, FAKE_LOCKED, NULL);
}

CALL(cuCheckpointProcessCheckpoint, int pid, void *options)
{
    return turn(pid, FAKE_LOCKED, FAKE_CHECKPOINTED, "checkpoint");
}

CALL(cuCheckpointProcessRestore, int pid, void *options)
{
    struct nvml_memory memory = fake_memory((int)fake_read(0, "%d.gpu", pid));
    if (fake_read(0, "%d.bytes", pid) > (long long)memory.free)
        return CUDA_OUT_OF_MEMORY;
    return turn(pid, FAKE_CHECKPOINTED, FAKE_LOCKED, "restore");
}

CALL(cuCheckpointProcessUnlock, int pid, void *options)
{
    return turn(pid, FAKE_LOCKED, 0, NULL);
}
#endif
/* NOLINTEND(misc-unused-parameters, readability-redundant-declaration) */
