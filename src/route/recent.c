#include "route/recent.h"

#include <stdatomic.h>

#include "base/memory.h"

/* A slot's high half is the rest of its key, and its low half the time in ticks. */
enum {
    SLOTS = 1 << 19,
    TICK_US = 10000,
};

struct recent {
    _Atomic uint64_t slots[SLOTS];
};

struct recent *recent_create(void)
{
    return MEMORY_NEW(struct recent);
}

void recent_destroy(struct recent *recent)
{
    free(recent);
}

static uint64_t key_of(const struct route_prompt *prompt, size_t block, uint32_t row)
{
    return prompt->hashes[block] + row * UINT64_C(0x9E3779B97F4A7C15);
}

void recent_insert(struct recent *recent, uint32_t row, const struct route_prompt *prompt,
                   int64_t now_us)
{
    for (size_t block = 0; block < prompt->count; block++) {
        uint64_t key = key_of(prompt, block, row);
        atomic_store_explicit(&recent->slots[key % SLOTS],
                              key >> 32 << 32 | (uint32_t)(now_us / TICK_US), memory_order_relaxed);
    }
}

uint16_t recent_match(const struct recent *recent, uint32_t row, const struct route_prompt *prompt,
                      uint16_t most, int64_t now_us)
{
    /* A block is never sent without those before it, so the search can halve. */
    size_t low = 0;
    for (size_t high = most; low < high;) {
        size_t middle = (low + high) / 2;
        uint64_t key = key_of(prompt, middle, row);
        uint64_t slot = atomic_load_explicit(&recent->slots[key % SLOTS], memory_order_relaxed);
        /* Another thread's clock may be a little ahead. */
        int32_t age = (int32_t)((uint32_t)(now_us / TICK_US) - (uint32_t)slot);
        if (slot >> 32 == key >> 32 && age < RECENT_US / TICK_US)
            low = middle + 1;
        else
            high = middle;
    }
    return (uint16_t)low;
}
