/* The file through which a member's processes share one slice of a GPU. It lies beside the library
 * in preload/ that keeps them to it.
 *
 *     struct slice_terms    the shim writes these, and the agent keeps `keep_free_bytes` current
 *     int64_t, ...          what each process holds
 *
 * A process has a POSIX lock on its own entry, and an entry without one counts for nothing. So the
 * kernel refunds a process that dies, in any pid namespace. A lock on the first byte makes checking
 * and charging one step. */
#pragma once

#include <stdint.h>

#define SLICE_LIBRARY_NAME "libtutti_slice.so"
#define SLICE_ACCOUNT_NAME "account"

/* For `keep_free_bytes`, until the agent has looked at the card. */
#define SLICE_UNJUDGED INT64_C(-1)

struct slice_terms {
    int64_t slice_bytes;
    int64_t burst_bytes;     /* no less */
    int64_t keep_free_bytes; /* that a burst must leave free on the card */
    char uuid[96];           /* of the card */
};
