/* The built-in collectors. Each may block, so each runs on a thread of its own (see sampler.h). */
#pragma once

#include "sense/sample.h"
#include "sense/sysfs.h"

#define PROBE_DONE (-1)

struct probe {
    const char *subject; /* for the log */
    /* Fills the sample. Returns the milliseconds until the next one, or PROBE_DONE. */
    int64_t (*look)(void *state, struct sysfs *files, struct sample *sample);
    size_t state_size;          /* the state starts zeroed */
    void (*close)(void *state); /* or NULL */
};

extern const struct probe probe_platform; /* processor, ISA flags, mitigations, trust */
extern const struct probe probe_load;     /* run queue, use, traffic, pressure */
extern const struct probe probe_memory;   /* memory and swap, within cgroup limits */
extern const struct probe probe_adapters; /* disks, NICs, RDMA, GPUDirect Storage */
extern const struct probe probe_logins;   /* users and idle time */
extern const struct probe probe_tmp;      /* space in /tmp */
extern const struct probe probe_nvidia;   /* GPUs, through NVML */
extern const struct probe probe_drm;      /* AMD's and Intel's GPUs, through sysfs */
extern const struct probe probe_volume;   /* the shared volume, which is its root */

/* The values that probe_platform makes of these names, for a machine that is not this one. */
void probe_name_architecture(struct slice architecture, struct sample *sample);
void probe_name_processor(struct slice vendor, struct slice name, struct sample *sample);
