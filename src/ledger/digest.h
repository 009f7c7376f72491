/* Old attempts, summed by payer and day so that their entries can go.
 *
 *     {serial, sums: [{consumer, user, group, labels, day, charge}], of: [JOB, ATTEMPT, ...]}
 *
 * A digest is written with the attempts that it is `of`, then their records are deleted, and then
 * it is written without. So wherever a crash comes, each attempt counts exactly once. */
#pragma once

#include "ledger/ledger.h"

#define DIGEST_PREFIX LEDGER_PREFIX "digest/"

struct day_key {
    const struct payer *payer;
    int64_t day;
};

struct day_sum {
    struct day_key key;
    struct charge charge;
};

/* Digests a batch of the ended attempts of the oldest jobs, if so many more would be left. */
void digest_old(struct ledger *ledger, int64_t kept);

/* Takes a stored record, after all the attempts'. False if it is malformed. */
bool digest_restore(struct ledger *ledger, struct slice record);
