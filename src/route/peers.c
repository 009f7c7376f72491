#include "route/peers.h"

void route_peers_exclude(struct route_ballot *ballot, enum route_verdict verdict)
{
    ARRAY_EACH (candidate, &ballot->candidates) {
        bool runs = candidate->verdict == ROUTE_CANDIDATE;
        if (!candidate->member->is_peer || (!runs && candidate->verdict != ROUTE_AT_CAP))
            continue;
        ballot->running -= runs;
        candidate->verdict = verdict;
    }
}

bool route_peers_are_needless(const struct route_ballot *ballot)
{
    ARRAY_EACH (candidate, &ballot->candidates) {
        if (!candidate->member->is_peer && candidate->verdict == ROUTE_CANDIDATE &&
            candidate->standing < HEALTH_BUSY && !candidate->member->is_saturated)
            return true;
    }
    return false;
}
