/* Looks at RPC on its way, to tell it in the trace and to repeat calls. */
#pragma once

#include "world.h"

/* Moves the whole frames from one buffer to the other. So many of the calls that the product holds
 * to be safe to repeat go twice. */
void frames_pass(struct buffer *written, struct buffer *wire, const struct node *from,
                 const struct node *to, int repeat_percent);
