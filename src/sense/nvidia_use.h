/* Which processes hold an NVIDIA GPU's memory. */
#pragma once

#include "sense/nvml.h"
#include "sense/probe.h"

typedef ARRAY(struct nvml_process) nvml_process_array;

/* Replaces the list. MPS's clients are in it, but not its server, which outlives them. A size that
 * the driver does not know is 0. */
enum nvml_status nvidia_use_list(const struct nvml *nvml, struct nvml_device *device,
                                 nvml_process_array *processes);

/* Its samples are not of resources. Each GPU is a part, named by its UUID, with the numbers "total"
 * and "free", and then "pid" and "used" for each process. Sizes are in bytes. */
extern const struct probe probe_nvidia_use;
