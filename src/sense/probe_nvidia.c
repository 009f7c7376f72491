/* The NVIDIA GPUs, named gpu0, gpu1... in NVML's order, which is that of their PCI addresses. */
#include "os/log.h"
#include "sense/nvidia_links.h"
#include "sense/nvidia_mig.h"
#include "sense/probe.h"

enum {
    INTERVAL_MS = 1000,
    RETRY_MS = 10000,
    LOOKS_PER_SURVEY = 30, /* links, adapters and a fabric may come up after the agent */
    EVENTS_PER_LOOK = 256,
};

struct nvidia {
    struct nvml nvml;
    bool started;
    enum nvml_status logged_failure;
    struct nvml_events *events;
    ARRAY(struct nvidia_gpu) gpus;
    struct sample host; /* as of the last survey */
    uint64_t looks;
};

/* The driver may come up after the agent, so a failure is tried again. */
static bool start(struct nvidia *nvidia, struct sysfs *files)
{
    const struct nvml *nvml = &nvidia->nvml;
    unsigned count = 0;
    enum nvml_status status = nvml->init();
    if (status == NVML_OK && (status = NVML_CALL(nvml, count, &count)) != NVML_OK)
        nvml->shutdown();
    if (status != NVML_OK) {
        if (status != nvidia->logged_failure)
            log_warning("no NVIDIA GPU is seen, because NVML fails: %s; try nvidia-smi",
                        nvml->error_string(status));
        nvidia->logged_failure = status;
        return false;
    }
    if (NVML_CALL(nvml, events_create, &nvidia->events) != NVML_OK)
        nvidia->events = NULL;
    for (unsigned index = 0; index < count; index++) {
        struct nvidia_gpu gpu;
        if (nvidia_gpu_open(&gpu, nvml, index, nvidia->events, files))
            ARRAY_PUSH(&nvidia->gpus, gpu);
    }
    nvidia->started = true;
    return true;
}

static void hear_events(struct nvidia *nvidia)
{
    for (int i = 0; nvidia->events && i < EVENTS_PER_LOOK; i++) {
        struct nvml_event event;
        if (NVML_CALL(&nvidia->nvml, events_wait, nvidia->events, &event, 0) != NVML_OK)
            return;
        ARRAY_EACH (gpu, &nvidia->gpus) {
            if (gpu->handle == event.device && event.type == NVML_EVENT_XID)
                nvidia_gpu_note_xid(gpu, event.data);
        }
    }
}

static int64_t look(void *state, struct sysfs *files, struct sample *sample)
{
    struct nvidia *nvidia = state;
    if (!nvidia->nvml.init && !nvml_load(&nvidia->nvml))
        return PROBE_DONE;
    if (!nvidia->started && !start(nvidia, files))
        return RETRY_MS;
    hear_events(nvidia);
    if (nvidia->looks++ % LOOKS_PER_SURVEY == 0) {
        sample_free(&nvidia->host);
        nvidia_links_survey(nvidia->gpus.items, nvidia->gpus.count, files, &nvidia->host);
    }
    ARRAY_EACH (item, &nvidia->host.items)
        sample_lasting(sample, item->name, item->value);
    ARRAY_EACH (gpu, &nvidia->gpus) {
        nvidia_gpu_look(gpu, sample);
        if (gpu->is_partitioned)
            nvidia_mig_look(gpu, sample);
    }
    return INTERVAL_MS;
}

static void close_nvidia(void *state)
{
    struct nvidia *nvidia = state;
    ARRAY_EACH (gpu, &nvidia->gpus)
        nvidia_gpu_close(gpu);
    ARRAY_FREE(&nvidia->gpus);
    sample_free(&nvidia->host);
    if (nvidia->events)
        (void)NVML_CALL(&nvidia->nvml, events_free, nvidia->events);
    if (nvidia->started)
        nvidia->nvml.shutdown();
}

const struct probe probe_nvidia = {"NVIDIA's GPUs", look, sizeof(struct nvidia), close_nvidia};
