#include "govern/boundary.h"

#include <stdbool.h>

enum {
    HYSTERESIS_PCT = 2,
    LEAST_EXCESS_PCT = 1,
    LEAST_GPU_EXCESS_BYTES = 512 << 20,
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

static const struct boundary_user *furthest_of(const struct boundary_user *users, size_t count)
{
    const struct boundary_user *furthest = users;
    for (size_t i = 1; i < count; i++)
        furthest = excess_of(&users[i]) > excess_of(furthest) ? &users[i] : furthest;
    return furthest;
}

/* What all but one have reserved and do not use; -1 if they have reserved nothing. */
static int64_t owed_to_others(const struct boundary_user *users, size_t count,
                              const struct boundary_user *one)
{
    bool has_reservation = false;
    int64_t owed_bytes = 0;
    for (const struct boundary_user *user = users; user < users + count; user++) {
        has_reservation |= user != one && user->reserved_bytes > 0;
        owed_bytes += user != one && excess_of(user) < 0 ? -excess_of(user) : 0;
    }
    return has_reservation ? owed_bytes : -1;
}

const struct boundary_user *boundary_victim(const struct boundaries *boundaries,
                                            struct boundary_memory memory,
                                            const struct boundary_user *users, size_t count)
{
    double halt_pct = boundaries->free_pct[BOUNDARY_HALT];
    if (count == 0 || !(pct_of(memory, memory.free_bytes) < halt_pct))
        return NULL;
    const struct boundary_user *furthest = furthest_of(users, count);
    int64_t owed_bytes = owed_to_others(users, count, furthest);
    bool is_in_danger =
        owed_bytes >= 0 && pct_of(memory, memory.free_bytes - owed_bytes) < halt_pct / 2;
    return is_in_danger && pct_of(memory, excess_of(furthest)) >= LEAST_EXCESS_PCT ? furthest
                                                                                   : NULL;
}

const struct boundary_user *boundary_gpu_victim(const struct boundaries *boundaries,
                                                struct boundary_memory memory,
                                                const struct boundary_user *users, size_t count)
{
    if (count == 0 || !(boundaries->free_pct[BOUNDARY_HALT] > 0))
        return NULL;
    const struct boundary_user *furthest = furthest_of(users, count);
    bool is_over = excess_of(furthest) >= LEAST_GPU_EXCESS_BYTES &&
                   pct_of(memory, excess_of(furthest)) >= LEAST_EXCESS_PCT;
    return is_over && owed_to_others(users, count, furthest) > memory.free_bytes ? furthest : NULL;
}

int64_t boundary_gpu_keeps_free(const struct boundaries *boundaries, struct boundary_memory memory,
                                const struct boundary_user *users, size_t count, size_t which)
{
    int64_t owed_bytes = owed_to_others(users, count, &users[which]);
    double margin_bytes = boundaries->free_pct[BOUNDARY_SEVERE] / 100 * (double)memory.total_bytes;
    return owed_bytes < 0 ? 0 : owed_bytes + (int64_t)margin_bytes;
}
