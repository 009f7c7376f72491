/* The calls of the CUDA driver with which another process's GPU state is moved, loaded at run time.
 * Layouts and numbers are those of cuda.h in CUDA 13, and are fixed by the driver's ABI. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* All zero, but that the first word of a lock's is its patience in milliseconds. */
struct cuda_checkpoint_options {
    uint32_t lock_timeout_ms;
    uint32_t zero;
    uint64_t zeros[7];
};

/* Each returns 0, or a status. */
typedef int cuda_checkpoint_call(int pid, struct cuda_checkpoint_options *options);

struct cuda {
    int (*init)(unsigned flags);
    int (*error_string)(int status, const char **text);
    cuda_checkpoint_call *lock, *checkpoint, *restore, *unlock;
};

enum cuda_driver {
    CUDA_DRIVER_ABSENT,
    CUDA_DRIVER_OLD, /* it lacks some of those calls */
    CUDA_DRIVER_WHOLE,
};

/* It stays loaded, but is not started. */
enum cuda_driver cuda_load(struct cuda *cuda);
