/* The four boundaries of a memory that several users share, and whom to stop at the last. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum boundary {
    BOUNDARY_NONE,
    BOUNDARY_PROACTIVE, /* notify */
    BOUNDARY_SEVERE,    /* shed caches and burst memory */
    BOUNDARY_CRITICAL,  /* take no new work beyond reservations */
    BOUNDARY_HALT,      /* if a reservation is in danger, stop one user */
    BOUNDARY_COUNT,
};

/* The share still free below which each holds. They fall from one to the next; 0 is never. */
struct boundaries {
    double free_pct[BOUNDARY_COUNT];
};

struct boundary_memory {
    int64_t total_bytes;
    int64_t free_bytes; /* with what can be reclaimed */
};

struct boundary_user {
    int64_t reserved_bytes;
    int64_t used_bytes;
};

struct boundaries boundaries_default(void);
const char *boundary_name(enum boundary boundary);

/* A boundary that held `before` is left only a little above it, so that it does not flap. */
enum boundary boundary_of(const struct boundaries *boundaries, struct boundary_memory memory,
                          enum boundary before);

/* The user that is furthest over its reservation, if memory is below HALT and another's reservation
 * is in danger; else NULL. Danger is that less than half of HALT's share would be free once the
 * others used what they have reserved. One that is over by less than 1% of the memory is left
 * alone, since stopping it would not help. */
const struct boundary_user *boundary_victim(const struct boundaries *boundaries,
                                            struct boundary_memory memory,
                                            const struct boundary_user *users, size_t count);

/* On a GPU nothing can be reclaimed or paged out, and one allocation can take a whole reservation.
 * So what is reserved counts as taken, and HALT holds as soon as a reservation could not be met.
 * The victim is the user furthest over its own, by more than code and the driver's tables explain.
 */
const struct boundary_user *boundary_gpu_victim(const struct boundaries *boundaries,
                                                struct boundary_memory memory,
                                                const struct boundary_user *users, size_t count);

/* What one of them must leave free when it bursts: if it has neighbours, the rest of their
 * reservations and SEVERE's share. */
int64_t boundary_gpu_keeps_free(const struct boundaries *boundaries, struct boundary_memory memory,
                                const struct boundary_user *users, size_t count, size_t which);
