/* The resReqs that clients sent lately, compiled. It belongs to one thread. Zeroed, it is empty. */
#pragma once

#include "base/list.h"
#include "base/map.h"
#include "ontology/resreq.h"

enum {
    ROUTE_RESREQ_CACHE_SIZE = 128,
};

struct route_resreq_cache {
    struct map by_text;
    struct list by_use; /* least recent first */
};

void route_resreq_cache_free(struct route_resreq_cache *cache);

/* The result lasts until the next call. Every call's ontology must have the same schema and hosts.
 * A section that means nothing to routing, such as rusage, is an error. */
const struct resreq *route_resreq_cache_get(struct route_resreq_cache *cache, struct slice text,
                                            const struct ontology *ontology, struct error *error);
