/* Buys machines for work that has waited.
 *
 * Nothing is remembered of whom a machine is for. Each time, the waiting work is laid out afresh,
 * oldest first, on the machines that are coming or idle, and only what is left over is bought
 * for. So a restart buys nothing twice, and nor does a machine that proves unfit. */
#pragma once

#include "cloud/estate.h"

/* Adds rentals that are to be asked for, and replaces the excuses. */
void shopping_go(struct estate *estate);

/* Whether some template could run it, within the budgets. It could if a provider has yet to say. */
bool shopping_could_serve(struct estate *estate, const struct job *job);

/* Appends what is being done for a job that waits, if anything. */
void shopping_explain(const struct estate *estate, const struct job *job, struct buffer *out);
