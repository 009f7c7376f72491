#include "exec/pmix_library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"

#define CALL(name) offsetof(struct libpmix, name), "PMIx_" #name

static const struct {
    size_t offset;
    const char *name;
} calls[] = {
    {CALL(Error_string)},           {CALL(server_init)},       {CALL(server_register_nspace)},
    {CALL(server_register_client)}, {CALL(server_setup_fork)}, {CALL(server_finalize)},
};

bool libpmix_load(struct libpmix *library, const char *path, struct error *error)
{
    /* Global, since its plug-ins expect its symbols. */
    void *handle = path ? dlopen(path, RTLD_NOW | RTLD_GLOBAL) : NULL;
    if (!handle && !(handle = dlopen("libpmix.so.2", RTLD_NOW | RTLD_GLOBAL)))
        return error_set(error, ERROR_NOT_FOUND,
                         "it needs PMIx; install the package libpmix2 or pmix on its host (%s)",
                         dlerror());
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        /* Open MPI 4.0 renames the copy that it holds. */
        char renamed[64];
        snprintf(renamed, sizeof(renamed), "OPAL_MCA_PMIX3X_%s", calls[i].name);
        void *address = dlsym(handle, calls[i].name);
        if (!address && !(address = dlsym(handle, renamed)))
            return error_set(error, ERROR_FAILED, "libpmix has no %s; install version 3 or later",
                             calls[i].name);
        memcpy((char *)library + calls[i].offset, &address, sizeof(address));
    }
    library->is_version_3 = !dlsym(handle, "PMIx_Group_construct");
    return true;
}
