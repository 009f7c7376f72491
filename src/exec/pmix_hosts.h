/* What the PMIx servers of a gang do together, by way of PMI-1's keys and barrier. A host goes by
 * its lowest rank. These calls block, and every host must make them in the same order. */
#pragma once

#include "base/array.h"
#include "base/error.h"
#include "exec/pmix_seat.h"

struct pmix_hosts {
    struct pmix_seat *seats; /* this host's */
    size_t seat_count;
    int64_t leader;         /* this host's */
    ARRAY(int64_t) leaders; /* every host's, in order */
    struct buffer node_map; /* their names: "a,b" */
    struct buffer proc_map; /* their ranks: "0,2;1,3" */
};

/* Fills in all but the seats. `name` and `ranks` are this host's, and `size` is the gang's. */
bool pmix_hosts_meet(struct pmix_hosts *hosts, const char *name, struct slice ranks, int64_t size,
                     struct error *error);

/* Appends every host's data to `all`. */
bool pmix_hosts_gather(struct pmix_hosts *hosts, struct slice ours, struct buffer *all,
                       struct error *error);

void pmix_hosts_free(struct pmix_hosts *hosts);
