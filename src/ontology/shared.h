/* The count of the holders of storage that clones share. Only a sole holder may write to it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* Zeroed, it has one holder. */
struct shared {
    atomic_size_t others;
};

static inline void shared_hold(struct shared *shared)
{
    atomic_fetch_add_explicit(&shared->others, 1, memory_order_relaxed);
}

/* True for the last holder, which then frees the storage. */
static inline bool shared_drop(struct shared *shared)
{
    return atomic_fetch_sub_explicit(&shared->others, 1, memory_order_acq_rel) == 0;
}

static inline bool shared_is_sole(struct shared *shared)
{
    return atomic_load_explicit(&shared->others, memory_order_acquire) == 0;
}
