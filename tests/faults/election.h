/* Brokers that share the store stand in a queue of leases, as in etcd. The first one leads. */
#pragma once

#include "store/store.h"
#include "world.h"

#define LEASE_US (2 * SECOND)

struct candidate {
    struct process *process;
    struct store_candidate terms;
    const bool *is_committing;
    int64_t lease;          /* the number of its latest, or 0 */
    int64_t leads_until_us; /* as far as it knows */
    int64_t term;           /* the lease under which its broker has been told that it leads, or 0 */
    uint64_t told;          /* stands for the last news */
    int64_t woken_at_us;
};

void election_begin(void);
void election_stand(struct candidate *candidate);
void election_resign(const struct candidate *candidate);

/* The fence: whether that lease is the first in the queue. */
bool election_is_led_by(int64_t lease);

/* NULL while nobody stands. */
struct process *election_leader(void);

/* The leader's lease ends now, and it learns that only at its next renewal. */
void election_revoke(void);

/* Whether a broker's calls reach the store, and the answers come back. */
bool store_is_within_reach(const struct process *process);
