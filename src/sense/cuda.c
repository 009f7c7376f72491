#include "sense/cuda.h"

#include <dlfcn.h>
#include <string.h>

#include "base/memory.h"

#define AT(call) offsetof(struct cuda, call)

static const struct {
    size_t offset;
    const char *name;
} symbols[] = {
    {AT(init), "cuInit"},
    {AT(error_string), "cuGetErrorString"},
    {AT(lock), "cuCheckpointProcessLock"},
    {AT(checkpoint), "cuCheckpointProcessCheckpoint"},
    {AT(restore), "cuCheckpointProcessRestore"},
    {AT(unlock), "cuCheckpointProcessUnlock"},
};

enum cuda_driver cuda_load(struct cuda *cuda)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return CUDA_DRIVER_ABSENT;
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return CUDA_DRIVER_OLD;
        memcpy((char *)cuda + symbols[i].offset, &address, sizeof(address));
    }
    return CUDA_DRIVER_WHOLE;
}
