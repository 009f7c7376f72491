/* Moves a member's GPU state to host memory and back, with the driver's checkpoint calls. These
 * block and load the driver, so they are for a child of the shim. Each error is a phrase that
 * follows a colon. */
#pragma once

#include "exec/cell.h"
#include "sense/cuda.h"
#include "sense/nvml.h"

struct checkpoint {
    const struct cell *cell;
    struct cuda cuda;
    struct nvml nvml;
    ARRAY(struct checkpoint_gpu {
        struct nvml_device *handle;
        int64_t saved_bytes;
    })
    gpus;
    ARRAY(pid_t) saved;
    ARRAY(pid_t) stopped; /* parents first */
};

/* Also stops all of the member's processes. After a failure they run on, if the driver lets them.
 */
bool checkpoint_save(struct checkpoint *checkpoint, const struct cell *cell, struct error *error);

bool checkpoint_restore(struct checkpoint *checkpoint, struct error *error);
