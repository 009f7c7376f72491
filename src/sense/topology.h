/* Packages, cores, caches and NUMA nodes, from hwloc. */
#pragma once

#include <hwloc.h>

#include "sense/sample.h"
#include "sense/sensors.h"

struct topology {
    ARRAY(struct sensors_cpu) cpus;
    struct sample sample;
};

/* Fills a zeroed topology with this machine, as far as the calling thread may use it. */
bool topology_read(struct topology *topology, struct error *error);

/* The same for any machine. `ncpus` and `cpus` cover `usable`; the rest describes the hardware. */
void topology_describe(struct topology *topology, hwloc_topology_t machine,
                       hwloc_const_cpuset_t usable);

void topology_free(struct topology *topology);
