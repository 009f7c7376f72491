/* Entering grants in the ledger of the hosts. */
#pragma once

#include "place/fleet.h"

/* A grant is in a lot for as long as it is entered in either tense. */
void grant_join(struct grant *grant, struct lot *lot);
void grant_leave(struct grant *grant);

/* With a `sign` of -1, takes it out. CPUs are bound only in the present. */
void grant_enter(const struct grant *grant, enum tense tense, int sign);

/* Whether a CPU or GPU that it names is taken in the present. */
bool grant_collides(const struct grant *grant);

/* For one that is planned: whether its lot is up, and still has room and the GPUs that it names. */
bool grant_is_sound(const struct grant *grant);

/* Whether it could be entered in the present. */
bool grant_fits_present(const struct grant *grant);

/* Chooses CPUs of its own for all of its amount. Precondition: it fits the present. */
void grant_bind(struct grant *grant);

void grant_free(struct grant *grant);
