/* A pool of capacity: some hosts, or a part of each. Groups claim capacity in their order, and the
 * last one, `default`, keeps the rest. */
#pragma once

#include "govern/amount.h"
#include "ontology/resreq.h"

#define GROUP_DEFAULT_NAME "default"

enum {
    GROUP_MAX_COUNT = 1024
};

struct group {
    const char *name;
    struct resreq *select;   /* on static values only; NULL for every host */
    struct amounts per_host; /* empty for whole hosts */
};
