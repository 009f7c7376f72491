/* A library that calls CUDA as one that was linked with the driver does. */
#include <dlfcn.h>

#include "../../preload/driver.h"

int user_allocate(size_t size);
int user_dlsym_is_astray(void);

int user_allocate(size_t size)
{
    return cuMemAlloc_v2(&(uint64_t){0}, size);
}

/* RTLD_DEFAULT looks in the caller's own scope, and RTLD_NEXT beyond the caller. */
int user_dlsym_is_astray(void)
{
    return !dlsym(RTLD_DEFAULT, "user_allocate") || dlsym(RTLD_NEXT, "user_allocate");
}
