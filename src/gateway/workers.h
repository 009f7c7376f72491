/* The threads that serve clients, each with its own event loop and connections. */
#pragma once

#include "gateway/hub.h"

/* The hub, which has a snapshot, and the listener must outlive the workers. */
struct workers *workers_start(struct hub *hub, int listener, unsigned count, struct error *error);

/* Closes every connection and joins the threads. Takes NULL. */
void workers_stop(struct workers *workers);
