/* The store of a single broker: one SQLite file, written and synced on a thread of its own. */
#pragma once

#include <uv.h>

#include "store/store.h"

struct store *sqlite_store_open(uv_loop_t *loop, const char *path, struct error *error);
