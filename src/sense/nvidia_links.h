/* How a host's NVIDIA GPUs are linked: to each other, to its RDMA adapters, and to other hosts. */
#pragma once

#include "sense/nvidia_gpu.h"

/* Replaces each GPU's `links`, and adds the host's `nvlink_domain`, if it has one, to `host`. The
 * GPUs are in the order of their indexes. */
void nvidia_links_survey(struct nvidia_gpu *gpus, size_t count, struct sysfs *files,
                         struct sample *host);
