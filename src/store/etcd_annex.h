/* A store in etcd with one writer and no election: each load fences off those before it. It has
 * only `load`, `commit` and `close`. */
#pragma once

#include <uv.h>

#include "config/store_section.h"
#include "store/store.h"

/* Under `prefix`, in place of that of the settings, which must outlive it. */
struct store *etcd_annex_open(uv_loop_t *loop, const struct store_settings *settings,
                              const char *prefix, struct error *error);

bool etcd_annex_erase(const struct store_settings *settings, const char *prefix,
                      struct error *error);
