#include "agent/offload.h"

#include "base/memory.h"

struct offload {
    uv_work_t request;
    struct offload_slot *slot; /* or NULL */
    void (*work)(void *argument);
    void *argument;
};

static void run(uv_work_t *request)
{
    struct offload *offload = CONTAINER_OF(request, struct offload, request);
    offload->work(offload->argument);
}

static void on_done(uv_work_t *request, int status)
{
    (void)status;
    struct offload *offload = CONTAINER_OF(request, struct offload, request);
    if (offload->slot)
        offload->slot->running = NULL;
    free(offload);
}

void offload_start(struct offload_slot *slot, void (*work)(void *argument), void *argument)
{
    slot->running = MEMORY_NEW(struct offload);
    *slot->running = (struct offload){.slot = slot, .work = work, .argument = argument};
    uv_queue_work(slot->loop, &slot->running->request, run, on_done);
}

void offload_abandon(struct offload_slot *slot)
{
    if (slot->running)
        slot->running->slot = NULL;
}
