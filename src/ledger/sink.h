/* Where the ledger leaves the records that its caller must store, in order. */
#pragma once

#include "base/slice.h"

#define LEDGER_PREFIX "usage/"

struct ledger_sink {
    /* A value with no data is a delete. Both last only for the call. */
    void (*write)(void *context, const char *key, struct slice value);
    void *context;
};
