#include "route/health.h"

#define LOAD(object) atomic_load_explicit(object, memory_order_relaxed)

enum {
    FAILURES_TO_OPEN = 5,
    FIRST_PAUSE_US = 1000000,
    MOST_DOUBLINGS = 5,
    BUSY_US = 250000, /* until the next scrape can speak for it */
};

void health_note_request(struct health *health, int64_t now_us)
{
    if (LOAD(&health->failures) < FAILURES_TO_OPEN || now_us < health->open_until_us)
        return;
    uint32_t trials = ++health->trials;
    health->open_until_us =
        now_us + ((int64_t)FIRST_PAUSE_US << (trials < MOST_DOUBLINGS ? trials : MOST_DOUBLINGS));
}

bool health_note_outcome(struct health *health, enum health_outcome outcome, int64_t now_us)
{
    if (outcome == HEALTH_REFUSED) {
        health->busy_until_us = now_us + BUSY_US;
    } else if (outcome == HEALTH_FAILED && ++health->failures == FAILURES_TO_OPEN) {
        health->trials = 0;
        health->open_until_us = now_us + FIRST_PAUSE_US;
        return true;
    } else if (outcome == HEALTH_SERVED) {
        if (LOAD(&health->failures) && atomic_exchange(&health->failures, 0) >= FAILURES_TO_OPEN)
            health_restart(health, now_us);
        if (LOAD(&health->busy_until_us)) /* that request has left room for another */
            health->busy_until_us = 0;
    }
    return false;
}

void health_restart(struct health *health, int64_t now_us)
{
    health->failures = 0;
    health->open_until_us = health->busy_until_us = 0;
    health->stalled = false;
    health->warm_from_us = now_us;
}
