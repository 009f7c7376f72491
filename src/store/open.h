/* Opens the back end that the configuration names. */
#pragma once

#include <uv.h>

#include "auth/secret.h"
#include "config/store_section.h"
#include "store/store.h"

#define STORE_SQLITE_FILE "tutti.db" /* in the state folder */

/* It waits for no server. The settings must outlive the store. */
struct store *store_open(uv_loop_t *loop, const struct store_settings *settings,
                         const char *state_dir, struct error *error);

/* An annex is a store of its own beside that one, for the sessions of the service with that id: a
 * file in this folder of the state folder, or this below etcd's prefix. It holds no election, so
 * whoever loaded it last may write. */
#define STORE_ANNEX_FOLDER "services"

struct store *store_open_annex(uv_loop_t *loop, const struct store_settings *settings,
                               const char *state_dir, int64_t id, struct error *error);

/* Once it is closed. It blocks. */
bool store_erase_annex(const struct store_settings *settings, const char *state_dir, int64_t id,
                       struct error *error);

/* Names a cluster, in an election and in a backup. It tells nothing of the key. */
struct secret store_cluster_name(const struct secret *cluster_key);
