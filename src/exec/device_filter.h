/* What version 2 has for a device controller: an eBPF program that judges each open and mknod. */
#pragma once

#include "exec/gpu_nodes.h"

/* Refuses the nodes that are not granted to the cgroup at `folder`, and leaves all else to any
 * programs above it. The program lasts as the cgroup does. It sets errno when it fails. */
bool device_filter_attach(const char *folder, const struct gpu_nodes *gpus);
