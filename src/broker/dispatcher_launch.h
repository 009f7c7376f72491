/* Starting a dispatcher's process, as client/order.h describes. */
#pragma once

#include "broker/services.h"

/* Of its current generation. Its tickets and its certificate come from this, and it is told no
 * other. */
struct secret dispatcher_launch_key(const struct deployment *deployment);

/* Starts the next generation, which can be connected to at once, and fills in its locator. */
bool dispatcher_launch(struct deployment *deployment, struct error *error);

/* A descriptor for that process, if it is this service's dispatcher as seen from here; else -1. */
int dispatcher_launch_adopt(const struct deployment *deployment, pid_t pid);
