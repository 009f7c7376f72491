/* Watches the host's free memory, and acts at each of the four boundaries (govern/boundary.h). */
#pragma once

#include "exec/supervisor.h"

/* `changed` may be called before this returns. */
struct memory_guard *memory_guard_start(uv_loop_t *loop, const struct boundaries *boundaries,
                                        struct supervisor *supervisor,
                                        void (*changed)(void *context, enum boundary boundary),
                                        void *context);
void memory_guard_stop(struct memory_guard *guard);
