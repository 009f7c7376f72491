/* The gateways of peer clusters, as instances of last resort. One is called under ROUTE_PEER_ROOT,
 * where it offers only what its own cluster serves, and refuses a request rather than queue it. So
 * a request crosses at most one border, and waits only at home. */
#pragma once

#include "route/choose.h"

/* Takes the peers out of the running. */
void route_peers_exclude(struct route_ballot *ballot, enum route_verdict verdict);

/* Whether an instance of this cluster is in the running, works, and is not saturated. */
bool route_peers_are_needless(const struct route_ballot *ballot);
