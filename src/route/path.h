/* What a request's path asks of the gateway. */
#pragma once

#include "base/slice.h"

#define ROUTE_PEER_ROOT "/peer" /* see route/peers.h */

enum {
    ROUTE_PATH_MAX_BYTES = 1024,
};

enum route_path_kind {
    ROUTE_PATH_UNKNOWN,
    ROUTE_PATH_HEALTH,
    ROUTE_PATH_METRICS,
    ROUTE_PATH_MODELS,
    ROUTE_PATH_MODEL, /* /v1/models/ID */
    ROUTE_PATH_INFERENCE,
    ROUTE_PATH_ADMINISTRATION,
};

struct route_path {
    enum route_path_kind kind;
    struct slice model; /* for ROUTE_PATH_MODEL: the decoded ID, in `room` */
    char room[ROUTE_PATH_MAX_BYTES];
};

/* `reads` says that the method is GET or HEAD. A path is inference only if no server could take it
 * for anything else, however that server decodes and normalises it. */
void route_path_classify(struct slice text, bool reads, struct route_path *path);

/* Without ROUTE_PEER_ROOT, if it is under that. */
static inline struct slice route_path_proper(struct slice text)
{
    return slice_starts_with(text, ROUTE_PEER_ROOT "/") ? slice_skip(text, strlen(ROUTE_PEER_ROOT))
                                                        : text;
}
