/* The threads that serve clients, each with its own event loop and connections. */
#pragma once

#include "gateway/hub.h"

/* The hub, which has a snapshot, and the listener must outlive the workers. */
struct workers *workers_start(struct hub *hub, int listener, unsigned count, struct error *error);

/* Closes every connection and joins the threads. Takes NULL. */
void workers_stop(struct workers *workers);

/* Stops taking clients, and closes each as soon as it has no request under way. Call it every so
 * often; it returns true once none is left. New ones are refused, unless the listener is kept. */
bool workers_drain(struct workers *workers, bool keeps_listener);
