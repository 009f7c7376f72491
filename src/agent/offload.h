/* Work that may block, done off the agent's loop. The loop does not end until it is over. */
#pragma once

#include <uv.h>

/* One at a time. It starts zeroed, but for the loop. */
struct offload_slot {
    uv_loop_t *loop;
    struct offload *running; /* or NULL */
};

/* `work` owns its argument, and may touch nothing else. Precondition: the slot is free. */
void offload_start(struct offload_slot *slot, void (*work)(void *argument), void *argument);

/* Lets the slot be freed while its work runs on. */
void offload_abandon(struct offload_slot *slot);
