/* Reads one NVIDIA GPU and judges its health. */
#pragma once

#include "sense/nvml.h"
#include "sense/sample.h"
#include "sense/sysfs.h"

struct nvidia_gpu {
    const struct nvml *nvml;
    struct nvml_device *handle; /* NULL if the GPU was already lost */
    unsigned index;
    char part[16];
    struct sample identity; /* read once, so that a lost GPU can still be told apart */
    struct sample links;    /* see nvidia_links.h */
    bool watched;           /* its Xid errors are heard */
    bool is_partitioned;    /* it is in MIG mode */
    unsigned long long last_xid;
    /* These stay set: the cure is a reset, which needs NVML's users to have gone. */
    char fault[NVML_TEXT_SIZE]; /* the latest; empty while it is healthy */
    unsigned faults_seen;       /* a bit for each kind that the driver keeps on reporting */
    unsigned fatal_xid;
    unsigned fatal_xid_count;
    unsigned long long uncorrected_errors;
};

/* `events` may be NULL. False for a GPU that this process is not permitted to use. */
bool nvidia_gpu_open(struct nvidia_gpu *gpu, const struct nvml *nvml, unsigned index,
                     struct nvml_events *events, struct sysfs *files);
void nvidia_gpu_close(struct nvidia_gpu *gpu);

void nvidia_gpu_note_xid(struct nvidia_gpu *gpu, unsigned long long xid);

void nvidia_gpu_look(struct nvidia_gpu *gpu, struct sample *sample);
