/* Puts a backup in a store. From its first write until its last, the store has a key that makes a
 * broker refuse it, so a restore that is cut short is never taken for whole. */
#pragma once

#include <uv.h>

#include "store/archive.h"

/* Runs the loop, which must be the store's, until it is done; then closes the store. A store with
 * records is refused unless `replaces`, and so is one in which a broker stands for election. */
bool restore_run(uv_loop_t *loop, struct store *store, const struct archive *archive, bool replaces,
                 struct error *error);
