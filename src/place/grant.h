/* Entering grants in the ledger of the hosts. */
#pragma once

#include "place/fleet.h"

/* Declares `each`, every grant in any of a machine's lots. A `break` leaves only the lot. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define GRANT_EACH(each, machine)                                                                  \
    ARRAY_EACH (each##_lot, &(machine)->lots)                                                      \
        ARRAY_EACH (each##_at, &(*each##_lot)->grants)                                             \
            for (const struct grant *each = *each##_at; each; each = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A grant is in a lot for as long as it is entered in either tense. */
void grant_join(struct grant *grant, struct lot *lot, struct fleet *fleet);
void grant_leave(struct grant *grant);

/* What a grant that is stopping holds of a host or GPUs that take no new work. That is capacity
 * only while it is there, so nobody may plan on it. */
struct assets grant_receding(const struct grant *grant);

/* Enters it in a tense, or takes it out. CPUs are bound only in the present. */
void grant_enter(struct grant *grant, enum tense tense, bool is_in);

/* Whether a CPU or GPU that it names is taken in the present. */
bool grant_collides(const struct grant *grant);

/* For one that is planned: whether its lot is up, and still has room and the GPUs that it names. */
bool grant_is_sound(const struct grant *grant);

/* Whether it could be entered in the present. */
bool grant_fits_present(const struct grant *grant, struct fleet *fleet);

/* False only if `leaving` could not be in its way by any means. */
bool grant_may_await(const struct grant *grant, const struct grant *leaving);

/* Chooses its CPUs, if it is to have some and has none. Precondition: it fits the present. */
void grant_bind(struct grant *grant);

/* How much of a reserve it holds by now. Notes in the fleet when that will be less. */
double grant_reserved(const struct grant *grant, const struct reserve *reserve,
                      struct fleet *fleet);

bool grant_reserves(const struct grant *grant, resource_id resource);

/* The memory of its GPUs, and a bit for each of those that a member could be pinned to. */
int64_t grant_gpu_bytes(const struct grant *grant);
uint64_t grant_gpu_mask(const struct grant *grant);

/* The copy is in no ledger, and has the original's machine and traits. */
struct grant grant_copy(const struct grant *grant);
void grant_free(struct grant *grant);
