/* The reasons for which a host, or one of its GPUs, takes no new work. Several may hold at once.
 * schedule/drains.h says how they come and go. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    DRAIN_WHOLE_HOST = -1
};

/* Where several hold, the first gives the reason that is shown. */
enum drain_origin {
    DRAIN_BY_FAULT,
    DRAIN_BY_HAND,
    DRAIN_BY_HOOK,
    DRAIN_BY_RULE,
    DRAIN_ORIGIN_COUNT,
};

struct drain {
    int32_t gpu; /* its index, or DRAIN_WHOLE_HOST */
    enum drain_origin origin;
    char *reason; /* for a rule, its name */
    int64_t since_ms;
    int64_t deadline_ms; /* when the work that is left is stopped; or INT64_MAX */
    /* It has no effect: a rule has not yet held for long enough, or a fault has been undrained. */
    bool is_dormant;
    bool outlasts_agent;   /* a fault that the next agent will not find, though it remains */
    int64_t well_since_ms; /* when a rule ceased to hold; 0 while it does. It is not stored */
};

/* A member that was given up, and that its host has since said is still running. It holds cores and
 * GPUs that no ledger knows of, so the host takes no work until it has been killed. */
struct stray {
    int64_t job, attempt, rank;
};
