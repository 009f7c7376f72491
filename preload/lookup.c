/* A program finds the driver's functions by linking, by dlsym() or by cuGetProcAddress(). Being
 * preloaded covers the first, and this file the others. */
#include <dlfcn.h>
#include <string.h>

#include "driver.h"

struct replacement {
    const char *symbol;
    void *function;
    const char *name; /* for cuGetProcAddress(), which gives this form... */
    int version;      /* ...to a caller of this version of CUDA... */
    uint64_t flags;   /* ...with these */
};

#define FORM(name, suffix, version, flags)                                                         \
    {                                                                                              \
#name #suffix, (void *)name##suffix, #name, version, flags                                 \
    }
#define PLAIN(name, suffix, version) FORM(name, suffix, version, CUDA_LEGACY_STREAM)
#define STREAMED(name, version)                                                                    \
    PLAIN(name, , version), FORM(name, _ptsz, version, CUDA_PER_THREAD_STREAM)

static const struct replacement replacements[] = {
    PLAIN(cuGetProcAddress, , 11030),
    PLAIN(cuGetProcAddress, _v2, 12000),
    PLAIN(cuMemAlloc, _v2, 3020),
    PLAIN(cuMemAllocPitch, _v2, 3020),
    PLAIN(cuMemAllocManaged, , 6000),
    PLAIN(cuMemFree, _v2, 3020),
    PLAIN(cuArrayCreate, _v2, 3020),
    PLAIN(cuArray3DCreate, _v2, 3020),
    PLAIN(cuArrayDestroy, , 2000),
    PLAIN(cuMipmappedArrayCreate, , 5000),
    PLAIN(cuMipmappedArrayDestroy, , 5000),
    PLAIN(cuCtxDestroy, _v2, 4000),
    PLAIN(cuDevicePrimaryCtxRelease, , 7000),
    PLAIN(cuDevicePrimaryCtxRelease, _v2, 11000),
    PLAIN(cuDevicePrimaryCtxReset, , 7000),
    PLAIN(cuDevicePrimaryCtxReset, _v2, 11000),
    PLAIN(cuMemCreate, , 10020),
    PLAIN(cuMemRetainAllocationHandle, , 11000),
    PLAIN(cuMemRelease, , 10020),
    PLAIN(cuMemMap, , 10020),
    PLAIN(cuMemUnmap, , 10020),
    STREAMED(cuMemAllocAsync, 11020),
    STREAMED(cuMemAllocFromPoolAsync, 11020),
    STREAMED(cuMemFreeAsync, 11020),
    PLAIN(cuMemPoolCreate, , 11020),
    PLAIN(cuMemPoolDestroy, , 11020),
    PLAIN(cuMemPoolTrimTo, , 11020),
    PLAIN(cuMemGetInfo, _v2, 3020),
    PLAIN(cuDeviceTotalMem, _v2, 3020),
    PLAIN(nvmlDeviceGetMemoryInfo, , 0),
    PLAIN(nvmlDeviceGetMemoryInfo, _v2, 0),
    {NULL},
};

typedef void *dlsym_function(void *handle, const char *name);

/* musl has none. CUDA does not run there, but a shell still should. */
#pragma weak dlvsym

/* glibc keeps the version that dlsym() first had on each architecture. */
static dlsym_function *libc_dlsym(void)
{
    static const char *const versions[] = {"GLIBC_2.2.5", "GLIBC_2.17", "GLIBC_2.34", NULL};
    static void *_Atomic found;
    for (const char *const *version = versions; !found && dlvsym && *version; version++)
        found = dlvsym(RTLD_NEXT, "dlsym", *version);
    return (dlsym_function *)found;
}

void *driver_find(const char *library, const char *name, void *_Atomic *cache)
{
    void *found = *cache;
    void *handle = found ? NULL : dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (handle)
        *cache = found = libc_dlsym()(handle, name);
    return found;
}

static void *replacement_for(const char *symbol)
{
    if (strncmp(symbol, "cu", 2) != 0 && strncmp(symbol, "nvml", 4) != 0)
        return NULL;
    const struct replacement *each = replacements;
    while (each->symbol && strcmp(each->symbol, symbol) != 0)
        each++;
    return each->function;
}

/* Were this within dlsym(), a compiler might join its call with that one's jump. */
__attribute__((noinline)) static void *find_replaced(void *handle, const char *name, void *ours)
{
    void *found = libc_dlsym()(handle, name);
    void *_Atomic unused = NULL;
    const char *library = name[0] == 'c' ? CUDA_LIBRARY : NVML_LIBRARY;
    /* A search of the whole program finds ours with no driver loaded. Callers need a dlerror(). */
    if (found == ours && !driver_find(library, name, &unused))
        return libc_dlsym()(handle, library);
    return found ? ours : NULL;
}

/* RTLD_NEXT and RTLD_DEFAULT go by the return address, so the last call must be a jump. */
__attribute__((visibility("default"))) void *dlsym(void *handle, const char *name)
{
    if (!libc_dlsym())
        return NULL;
    void *ours = replacement_for(name);
    return ours ? find_replaced(handle, name, ours) : libc_dlsym()(handle, name);
}

/* The driver is asked which form it has just given, so one that is newer than these is never
 * taken for an older one. */
static enum cuda_status replace(enum cuda_status status, const char *name, void **found)
{
    for (const struct replacement *each = replacements; !status && *found && each->name; each++) {
        void *form = NULL;
        if (strcmp(each->name, name) == 0 &&
            CUDA(cuGetProcAddress, name, &form, each->version, each->flags) == CUDA_OK &&
            form == *found) {
            *found = each->function;
            break;
        }
    }
    return status;
}

enum cuda_status cuGetProcAddress(const char *name, void **found, int version, uint64_t flags)
{
    return replace(CUDA(cuGetProcAddress, name, found, version, flags), name, found);
}

enum cuda_status cuGetProcAddress_v2(const char *name, void **found, int version, uint64_t flags,
                                     int *outcome)
{
    return replace(CUDA(cuGetProcAddress_v2, name, found, version, flags, outcome), name, found);
}
