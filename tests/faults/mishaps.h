/* What goes wrong during the storm. Each seed has only some of the kinds, so that no kind hides
 * what another would show. */
#pragma once

#include "world.h"

void mishaps_begin(void);

/* It starts again a little later. */
void mishaps_crash(struct process *process);

/* May strike a broker whose commit will land after that long. A large one is likely to be only a
 * part of a change. */
void mishaps_during_commit(struct process *process, int64_t lands_after_us, bool is_large);

/* May strike a message of which only a part has arrived. */
void mishaps_during_send(struct node *from, struct node *to);
