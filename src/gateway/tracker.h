/* Exact knowledge of what the engines have cached, from vLLM's KV events.
 *
 * It follows the hub's snapshots on a thread of its own, subscribing to each instance that has a
 * `kv_events_address`. The thread starts when the first such instance appears. */
#pragma once

#include "route/exact_prompt.h"

struct hub;

/* Starts nothing yet. Destroy it after the workers have stopped, and before the hub. */
struct tracker *tracker_create(struct hub *hub);
void tracker_destroy(struct tracker *tracker);

/* Call after each hub_publish(), on the same thread. */
void tracker_follow(struct tracker *tracker);

/* The rest may be called on any thread, and do no I/O. */

/* Whether the row's events are arriving and none is awaited. If not, fall back on the estimate. */
bool tracker_is_tracking(struct tracker *tracker, uint32_t row);

/* How many of the prompt's first tokens the row holds; 0 if it is not tracked. `adapter` is the
 * name that this row would be asked for if that is a LoRA adapter's, and empty for its base model.
 * Make the prompt with exact_prompt_read(), once for all rows. */
size_t tracker_held_tokens(struct tracker *tracker, uint32_t row, const struct exact_prompt *prompt,
                           struct slice adapter);
