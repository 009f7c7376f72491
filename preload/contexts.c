/* The end of a context frees all that was allocated in it. */
#include "names.h"

enum cuda_status cuCtxDestroy_v2(void *context)
{
    struct name *taken = names_take_context(context);
    return names_conclude(taken, CUDA(cuCtxDestroy_v2, context));
}

static bool is_active(int device)
{
    unsigned flags;
    int is = 0;
    CUDA(cuDevicePrimaryCtxGetState, device, &flags, &is);
    return is;
}

static void *primary_of(int device)
{
    void *context = NULL;
    if (is_active(device) && CUDA(cuDevicePrimaryCtxRetain, &context, device) == CUDA_OK)
        CUDA(cuDevicePrimaryCtxRelease, device);
    return context;
}

/* Only the last release ends it. */
static enum cuda_status conclude(int device, const void *primary, enum cuda_status status)
{
    if (primary && !is_active(device))
        names_release(names_take_context(primary), true);
    return status;
}

#define ENDS_PRIMARY(name)                                                                         \
    enum cuda_status name(int device)                                                              \
    {                                                                                              \
        const void *primary = primary_of(device);                                                  \
        return conclude(device, primary, CUDA(name, device));                                      \
    }

ENDS_PRIMARY(cuDevicePrimaryCtxRelease)
ENDS_PRIMARY(cuDevicePrimaryCtxRelease_v2)
ENDS_PRIMARY(cuDevicePrimaryCtxReset)
ENDS_PRIMARY(cuDevicePrimaryCtxReset_v2)
