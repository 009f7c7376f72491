/* A client's connection, from its first request to its close. */
#pragma once

#include "gateway/desk.h"

/* Takes the socket. `count` is lowered by one when the connection ends, or fails to begin. */
void downstream_open(struct desk *desk, int fd, atomic_size_t *count);

/* Each of these may close the connection and free it. */

/* Does a bounded amount of work for the client whose turn was in the queue, and queues it again if
 * there is more. */
void downstream_take_turn(struct list *turn);

/* For a deadline of GATEWAY_WAIT_REPLY: see exchange_rescue. */
void downstream_rescue(struct desk_deadline *deadline);

/* For a deadline of any kind but GATEWAY_WAIT_POOLED. */
void downstream_time_out(struct desk_deadline *deadline);
void downstream_close(struct desk_deadline *deadline);

/* For a deadline of GATEWAY_WAIT_IDLE or _HEAD: closes it unless a request has begun to come. */
void downstream_close_if_idle(struct desk_deadline *deadline);
