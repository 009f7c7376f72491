/* How another thread stops a gateway gently: it asks, and then watches. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct gateway_drain {
    atomic_bool is_asked;
    atomic_bool is_pausing;     /* the same, but new clients wait for the listener's next gateway */
    atomic_bool is_done;        /* no client is left */
    _Atomic int64_t timeout_ms; /* how long the configuration says to wait; -1 until known */
};
