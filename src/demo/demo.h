/* A simulated model server, for trying the gateway where there is no real one. It runs no model,
 * and says so in its model's name and in every reply. */
#pragma once

#include <uv.h>

#define DEMO_MODEL "simulated"

/* Takes over a listening socket. */
struct demo *demo_start(uv_loop_t *loop, int listener);
void demo_stop(struct demo *demo);
