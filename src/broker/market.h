/* Passes load between the gateways, and divides each instance's cap among them, ten or twenty times
 * a second; see route/trade.h and route/allot.h. A lone gateway is told once that it is alone. */
#pragma once

#include "broker/peer.h"

struct market *market_create(uv_loop_t *loop);

/* Precondition: all have left. */
void market_destroy(struct market *market);

struct trader *market_enter(struct market *market, struct peer *gateway);

/* Precondition: its connection has closed. Takes NULL. */
void market_leave(struct trader *trader);
