#include "govern/boundary.h"

#include <stdbool.h>

enum {
    HYSTERESIS_PCT = 2,
    LEAST_EXCESS_PCT = 1,
};

struct boundaries boundaries_default(void)
{
    return (struct boundaries){{100, 50, 40, 25, 15}};
}

const char *boundary_name(enum boundary boundary)
{
    static const char *const names[] = {"none", "proactive", "severe", "critical", "halt"};
    return names[boundary];
}

static double pct_of(struct boundary_memory memory, int64_t bytes)
{
    return 100 * (double)bytes / (double)memory.total_bytes;
}

enum boundary boundary_of(const struct boundaries *boundaries, struct boundary_memory memory,
                          enum boundary before)
{
    for (enum boundary each = BOUNDARY_HALT; each > BOUNDARY_NONE; each--) {
        double edge_pct = boundaries->free_pct[each] + (each <= before ? HYSTERESIS_PCT : 0);
        if (boundaries->free_pct[each] > 0 && pct_of(memory, memory.free_bytes) < edge_pct)
            return each;
    }
    return BOUNDARY_NONE;
}

static int64_t excess_of(const struct boundary_user *user)
{
    return user->used_bytes - user->reserved_bytes;
}

const struct boundary_user *boundary_victim(const struct boundaries *boundaries,
                                            struct boundary_memory memory,
                                            const struct boundary_user *users, size_t count)
{
    double halt_pct = boundaries->free_pct[BOUNDARY_HALT];
    if (count == 0 || !(pct_of(memory, memory.free_bytes) < halt_pct))
        return NULL;
    const struct boundary_user *furthest = users;
    for (size_t i = 1; i < count; i++)
        furthest = excess_of(&users[i]) > excess_of(furthest) ? &users[i] : furthest;
    bool has_reservation = false;
    int64_t owed_bytes = 0;
    for (const struct boundary_user *user = users; user < users + count; user++) {
        has_reservation |= user != furthest && user->reserved_bytes > 0;
        owed_bytes += excess_of(user) < 0 ? -excess_of(user) : 0;
    }
    bool is_in_danger =
        has_reservation && pct_of(memory, memory.free_bytes - owed_bytes) < halt_pct / 2;
    return is_in_danger && pct_of(memory, excess_of(furthest)) >= LEAST_EXCESS_PCT ? furthest
                                                                                   : NULL;
}
