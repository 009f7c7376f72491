#include "route/loads.h"

#include <assert.h>

#include "base/memory.h"

struct route_loads *route_loads_create(uint32_t instance_count)
{
    return memory_zeroed(1,
                         sizeof(struct route_loads) + instance_count * sizeof(struct route_load));
}

bool route_loads_try_take(struct route_loads *loads, uint32_t row, uint32_t seen)
{
    uint_least32_t active = route_loads_active(loads, row);
    do {
        if (active > seen)
            return false;
    } while (!atomic_compare_exchange_weak(&loads->rows[row].active, &active, active + 1));
    uint64_t turn = atomic_fetch_add_explicit(&loads->turns, 1, memory_order_relaxed) + 1;
    atomic_store_explicit(&loads->rows[row].last_turn, turn, memory_order_relaxed);
    return true;
}

void route_loads_take(struct route_loads *loads, uint32_t row)
{
    route_loads_try_take(loads, row, UINT32_MAX);
}

void route_loads_release(struct route_loads *loads, uint32_t row)
{
    uint32_t before = atomic_fetch_sub_explicit(&loads->rows[row].active, 1, memory_order_relaxed);
    assert(before > 0);
}
