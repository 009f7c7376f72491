/* A run as one HTML page, which has no script and asks for nothing else. Its size is bounded. */
#pragma once

#include "sim/summary.h"

/* The run must have ended, and kept its changes. */
void page_write(struct sim *sim, const struct sim_summary *summary, const char *title,
                struct buffer *out);
