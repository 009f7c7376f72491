/* Where each consumer stands in a group, as administrators see it.
 *
 * A consumer has borrowed what its branch uses or keeps beyond what it owns, and has lent the part
 * of what it owns that is in use outside its branch. Loans are not made between pairs, so they are
 * attributed: borrowers draw first on what the parent has assigned to no child (for the root, what
 * nobody owns), and then on siblings' idle amounts, in proportion. At every parent,
 *
 *     children's borrowed + its lent = children's lent + its borrowed + its unassigned_used */
#pragma once

#include "schedule/scheduler.h"

struct standing {
    const struct account *account;
    struct assets used; /* by work that is stopping too */
    struct assets lent;
    struct assets borrowed;
    struct assets unassigned_used;
    struct assets waiting; /* work that could run in several groups counts in each */
};

/* One for each of the group's accounts, in their order. The caller frees them. */
struct standing *standings_of(const struct scheduler *scheduler, uint32_t group);

/* Appends a map for each consumer at or below `path`, which may be empty for the root, in each
 * group that has capacity. A consumer is followed by its branch. */
bool standings_describe(const struct scheduler *scheduler, struct slice path, struct buffer *out,
                        struct error *error);

/* The name of the plan in force, or NULL. */
const char *standing_plan(const struct scheduler *scheduler);

/* {gpu, cpu, mem}, in devices, threads and bytes; nil for what is not capped. */
void standing_put_assets(struct buffer *out, const struct assets *assets);

/* Adds own, kept, entitled, cap, share and priority to a map. */
void standing_put_terms(struct msgpack_open map, const struct account *account);
