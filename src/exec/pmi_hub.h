/* What the ranks of an MPI gang share: keys with their values, and a barrier. It is in rank 0's
 * shim. Every shim of the gang, that one too, joins it as in exec/pmi_gang.h, and then passes on
 * its member's put, get and barrier_in. It listens only until all have joined.
 *
 * Besides PMI's replies it sends `cmd=broken rank=R` for a barrier that R has left for good. */
#pragma once

#include "exec/pmi_gang.h"

/* The gang must outlive it. */
struct pmi_hub *pmi_hub_create(const struct pmi_gang *gang, struct error *error);
void pmi_hub_destroy(struct pmi_hub *hub);

/* Readable when there is something to serve. */
int pmi_hub_fd(const struct pmi_hub *hub);

/* Never blocks. False if it can admit no more ranks. */
bool pmi_hub_serve(struct pmi_hub *hub, struct error *error);

/* Whether a rank other than 0 is connected. */
bool pmi_hub_is_in_use(const struct pmi_hub *hub);

/* The lowest rank that has not joined, or -1. */
int64_t pmi_hub_first_absent(const struct pmi_hub *hub);
