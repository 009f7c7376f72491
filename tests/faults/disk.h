/* The store, in memory, behind store/open.h. With one broker it is alone, like SQLite; with more it
 * has an election, like etcd. It also checks that its callers keep to store/store.h. */
#pragma once

#include "store/store.h"
#include "world.h"

void disk_begin(void);
void disk_end(void);

/* The first key that holds this text, or NULL. */
const char *disk_find_key(const char *part);

/* The broker that may write, or NULL. */
struct process *disk_writer(void);

/* Whether a broker has loaded the latest epoch, and all that it has written since has landed. */
bool disk_is_level_with(const struct store *store);

/* A store that loads the records without beginning an epoch, and commits nothing. */
struct store *disk_open_view(void);
