/* The GPUs and RDMA adapters of a machine that hwloc has loaded with all its I/O objects. */
#pragma once

#include <hwloc.h>

#include "sense/sample.h"

/* Adds the host's `rdma` values, and then a part for each GPU. */
void machine_devices_describe(hwloc_topology_t machine, struct sample *sample);
