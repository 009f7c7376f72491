/* The second line behind the preloaded library, which a program can evade. On each GPU that is
 * shared, it compares what NVML says each member uses with its reservation, and acts at the four
 * boundaries (govern/boundary.h). */
#pragma once

#include "exec/supervisor.h"
#include "govern/boundary.h"

/* What these point at must outlive it. */
struct gpu_guard_options {
    const struct boundaries *boundaries;
    struct supervisor *supervisor;
    const char *state_dir;
    /* The boundary is NULL once the GPU is no longer shared. */
    void (*changed)(void *context, const char *gpu, const char *boundary);
    void *context;
};

struct gpu_guard *gpu_guard_start(uv_loop_t *loop, const struct gpu_guard_options *options);
void gpu_guard_stop(struct gpu_guard *guard);

/* Due when a member with a GPU starts or comes back. */
void gpu_guard_rouse(struct gpu_guard *guard);

/* Calls `changed` for each shared GPU. */
void gpu_guard_replay(const struct gpu_guard *guard);
