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

/* Names a cluster, in an election and in a backup. It tells nothing of the key. */
struct secret store_cluster_name(const struct secret *cluster_key);
