#include "sense/cuda.h"

#include <dlfcn.h>

#include "base/memory.h"
#include "os/symbols.h"

#define AT(call) offsetof(struct cuda, call)

static const struct symbol symbols[] = {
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
    if (symbols_bind(cuda, library, symbols, COUNT_OF(symbols)))
        return CUDA_DRIVER_OLD;
    return CUDA_DRIVER_WHOLE;
}
