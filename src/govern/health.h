/* Rules that take a host, or one of its GPUs, out of use while its values are bad. */
#pragma once

#include "ontology/resreq.h"

enum {
    HEALTH_MAX_RULES = 64,
    HEALTH_CLEAR_AFTER_MS = 5 * 60 * 1000,
};

struct health_rule {
    const char *name;
    struct resreq *select;  /* true of what is unwell */
    bool is_of_devices;     /* and else of hosts */
    int64_t for_ms;         /* how long it must have been true, before it acts */
    int64_t clear_after_ms; /* how long it must not have been, before it lets go */
    int64_t deadline_ms;    /* after it acts, for the work that is there; or INT64_MAX */
};
