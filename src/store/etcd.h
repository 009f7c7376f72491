/* The store of several brokers, of which one leads. */
#pragma once

#include <uv.h>

#include "config/store_section.h"
#include "store/store.h"

/* It waits for no server. The settings must outlive the store. */
struct store *etcd_store_open(uv_loop_t *loop, const struct store_settings *settings,
                              struct error *error);
