/* The call by which the broker passes load between gateways. It makes one at a time to each.
 *
 *     terms     {others, busy, instances: [[NAME, ACTIVE, QUEUED, ALLOWANCE or nil], ...]}
 *     answer    {instances: [[NAME, ACTIVE, QUEUED, CAP, ALLOWANCE, [CONSUMER or nil, COUNT, ...]],
 * ...]}
 *
 * The terms have the number of other gateways, how many of them have requests, and their sums. The
 * answer has the gateway's own figures, read after it has taken the terms, and its waiting requests
 * that could go to the instance. QUEUED is bytes of prefill, and a CAP of 0 is none. An instance
 * with no load and no cap is left out. A later release may add to the end of an instance's row. */
#pragma once

#define ROUTE_TRADE_METHOD "load.trade"

enum {
    ROUTE_TRADE_FADE_MS = 1500 /* after which either side stops believing the other's figures */
};
