#include "route/loads.h"

#include <assert.h>

#include "base/memory.h"

struct route_loads *route_loads_create(uint32_t instance_count)
{
    return memory_zeroed(1,
                         sizeof(struct route_loads) + instance_count * sizeof(struct route_load));
}

void route_loads_take(struct route_loads *loads, uint32_t row)
{
    atomic_fetch_add_explicit(&loads->rows[row].active, 1, memory_order_relaxed);
    uint64_t turn = atomic_fetch_add_explicit(&loads->turns, 1, memory_order_relaxed) + 1;
    atomic_store_explicit(&loads->rows[row].last_turn, turn, memory_order_relaxed);
}

void route_loads_release(struct route_loads *loads, uint32_t row)
{
    uint32_t before = atomic_fetch_sub_explicit(&loads->rows[row].active, 1, memory_order_relaxed);
    assert(before > 0);
}
