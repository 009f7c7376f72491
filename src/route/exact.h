/* The blocks in one engine's cache, as its own events tell them.
 *
 * An engine's hashes cannot be reproduced, so each block is also given a key: the chain of
 * exact_prompt.h at its last token, continued from its parent's. A block whose parent is unknown is
 * an orphan, and is counted but never matched. What is in doubt is taken not to be held.
 *
 * Only the accelerator's memory counts, and of a hybrid model only one group of layers, the first
 * seen that attends to every token. It takes no lock. */
#pragma once

#include "route/exact_prompt.h"
#include "wire/kv_events.h"

/* Blocks beyond the limit are left out. */
struct exact *exact_create(size_t max_blocks);
void exact_destroy(struct exact *exact);

/* The event must be from a batch that kv_events_open() accepted. */
void exact_apply(struct exact *exact, const struct kv_event *event);

/* Forgets the blocks, and what kind of engine it was. */
void exact_reset(struct exact *exact);

/* Why too much of the cache is unknown for the answers to be of use, or NULL. */
const char *exact_doubt(const struct exact *exact);

/* How many of the prompt's first tokens are held. `adapter` is empty for the base model. */
size_t exact_held_tokens(const struct exact *exact, const struct exact_prompt *prompt,
                         struct slice adapter);
