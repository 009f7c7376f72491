/* What the gateway has sent to each instance, counted as it happens. Any thread may call these. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct route_load {
    atomic_uint_least64_t last_turn; /* 0 if it was never chosen */
    atomic_uint_least32_t active;
};

struct route_loads {
    atomic_uint_least64_t turns;
    struct route_load rows[];
};

/* To be released with free(). */
struct route_loads *route_loads_create(uint32_t instance_count);

/* Counts a request, which must later be released exactly once. */
void route_loads_take(struct route_loads *loads, uint32_t row);
void route_loads_release(struct route_loads *loads, uint32_t row);

/* As route_loads_take, unless the count has risen above `seen`. */
bool route_loads_try_take(struct route_loads *loads, uint32_t row, uint32_t seen);

static inline uint32_t route_loads_active(const struct route_loads *loads, uint32_t row)
{
    return atomic_load_explicit(&loads->rows[row].active, memory_order_relaxed);
}

static inline uint64_t route_loads_last_turn(const struct route_loads *loads, uint32_t row)
{
    return atomic_load_explicit(&loads->rows[row].last_turn, memory_order_relaxed);
}
