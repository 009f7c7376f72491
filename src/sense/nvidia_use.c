#include "sense/nvidia_use.h"

#include <limits.h>

enum {
    INTERVAL_MS = 250,
    RETRY_MS = 10000,
    SPARE_PLACES = 16, /* for those that start between two calls */
    MOST_TRIES = 4,
};

static enum nvml_status append(nvml_list_call *call, struct nvml_device *device,
                               nvml_process_array *processes)
{
    enum nvml_status status = call ? NVML_INSUFFICIENT_SIZE : NVML_NOT_SUPPORTED;
    unsigned count = 0;
    for (int tries = 0; status == NVML_INSUFFICIENT_SIZE && tries < MOST_TRIES; tries++) {
        count += SPARE_PLACES;
        ARRAY_RESERVE(processes, processes->count + count);
        status = call(device, &count, processes->items + processes->count);
    }
    processes->count += status == NVML_OK ? count : 0;
    return status;
}

static bool is_mps_server(unsigned pid)
{
    struct sysfs files = {""};
    bool is = slice_is(sysfs_text(&files, "/proc/%u/comm", pid), "nvidia-cuda-mps");
    sysfs_free(&files);
    return is;
}

enum nvml_status nvidia_use_list(const struct nvml *nvml, struct nvml_device *device,
                                 nvml_process_array *processes)
{
    processes->count = 0;
    enum nvml_status status = append(nvml->processes, device, processes);
    append(nvml->mps_processes, device, processes);
    size_t kept = 0;
    ARRAY_EACH (process, processes) {
        bool is_repeat = false;
        for (size_t i = 0; i < kept; i++)
            is_repeat |= processes->items[i].pid == process->pid;
        if (process->used_bytes == ULLONG_MAX) /* unknown, which is not to say none */
            process->used_bytes = 1;
        if (!is_repeat && !is_mps_server(process->pid))
            processes->items[kept++] = *process;
    }
    processes->count = kept;
    return status;
}

struct use {
    struct nvml nvml;
    bool is_started;
};

static void look_at(const struct nvml *nvml, struct nvml_device *device, struct sample *sample)
{
    char uuid[NVML_TEXT_SIZE];
    struct nvml_memory memory;
    nvml_process_array processes = {0};
    /* In this order, memory that is taken meanwhile never looks both owed and gone. */
    if (NVML_CALL(nvml, uuid, device, uuid, sizeof(uuid)) == NVML_OK &&
        NVML_CALL(nvml, memory, device, &memory) == NVML_OK &&
        nvidia_use_list(nvml, device, &processes) == NVML_OK) {
        sample_start_part(sample, uuid);
        sample_number(sample, "total", (double)memory.total);
        sample_number(sample, "free", (double)memory.free);
        ARRAY_EACH (process, &processes) {
            sample_number(sample, "pid", process->pid);
            sample_number(sample, "used", (double)process->used_bytes);
        }
    }
    ARRAY_FREE(&processes);
}

static int64_t look(void *state, struct sysfs *files, struct sample *sample)
{
    (void)files;
    struct use *use = state;
    if (!use->nvml.init && !nvml_load(&use->nvml))
        return PROBE_DONE;
    if (!use->is_started && !(use->is_started = use->nvml.init() == NVML_OK))
        return RETRY_MS;
    unsigned count = 0;
    (void)NVML_CALL(&use->nvml, count, &count);
    for (unsigned index = 0; index < count; index++) {
        struct nvml_device *device;
        if (NVML_CALL(&use->nvml, handle, index, &device) == NVML_OK)
            look_at(&use->nvml, device, sample);
    }
    return INTERVAL_MS;
}

static void close_use(void *state)
{
    struct use *use = state;
    if (use->is_started)
        use->nvml.shutdown();
}

const struct probe probe_nvidia_use = {"the GPUs' processes", look, sizeof(struct use), close_use};
