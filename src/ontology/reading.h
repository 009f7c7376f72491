/* What a collector says: values of the thing that it watches, or of that thing's parts. */
#pragma once

#include <stddef.h>

#include "ontology/schema.h"

struct reading {
    const char *part; /* "gpu0", "npu1" or an instance's name; NULL for the thing itself */
    resource_id resource;
    struct value value; /* of the resource's type, or unknown to withdraw an earlier value */
    /* 0 while its source vouches for it; else when that last did, on the steady clock. */
    int64_t stale_since_ms;
};

/* The readings and their strings last only for the call. */
struct reading_sink {
    void (*take)(void *context, const struct reading *readings, size_t count);
    void *context;
};
