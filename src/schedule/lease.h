/* When a member that must never run twice stops itself.
 *
 * The broker requeues a host's work once it has heard nothing for `lost_after`. It heard whatever
 * it answered, so that wait began no sooner than the agent sent its last call that was answered. A
 * tenth is kept back for clocks that run apart, and for the kill to take effect. */
#pragma once

#include <stdint.h>

/* Both count from that call. */
struct lease {
    int64_t stop_after_ms;
    int64_t kill_after_ms;
};

static inline struct lease lease_of(int64_t lost_after_ms, int64_t grace_ms)
{
    int64_t kill_after_ms = lost_after_ms - lost_after_ms / 10;
    int64_t most_grace_ms = lost_after_ms / 4;
    return (struct lease){kill_after_ms - (grace_ms < most_grace_ms ? grace_ms : most_grace_ms),
                          kill_after_ms};
}
