/* What the gateway's own requests say about an instance that passes its health checks.
 *
 * Five failures in a row open its breaker for a second. Then one request may try it, and the pause
 * doubles, up to half a minute, until one succeeds. Any thread may call these; times are in
 * microseconds. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* From best to worst. */
enum health_standing {
    HEALTH_READY,
    HEALTH_WARMING, /* it has just come back, and has its share for now */
    HEALTH_BUSY,    /* it has just said so */
    HEALTH_STALLED, /* it has requests, but gets nowhere with them */
    HEALTH_BROKEN,
};

enum health_outcome {
    HEALTH_SERVED,
    HEALTH_NO_VERDICT, /* the client left or was at fault, or the gateway was */
    HEALTH_REFUSED,    /* 429 or 503 */
    HEALTH_FAILED,
};

/* Zeroed, it is ready. */
struct health {
    _Atomic int64_t busy_until_us;
    _Atomic int64_t open_until_us;
    _Atomic int64_t warm_from_us;
    _Atomic uint32_t failures; /* in a row */
    _Atomic uint32_t trials;   /* since the breaker opened */
    atomic_bool stalled;
    atomic_bool progressed; /* since the last review */
};

/* Leaves HEALTH_WARMING to the caller. */
static inline enum health_standing health_standing(const struct health *health, int64_t now_us)
{
    if (now_us < atomic_load_explicit(&health->open_until_us, memory_order_relaxed))
        return HEALTH_BROKEN;
    if (atomic_load_explicit(&health->stalled, memory_order_relaxed))
        return HEALTH_STALLED;
    int64_t busy_until_us = atomic_load_explicit(&health->busy_until_us, memory_order_relaxed);
    return now_us < busy_until_us ? HEALTH_BUSY : HEALTH_READY;
}

static inline bool health_is_warming(const struct health *health, int64_t slow_start_us,
                                     int64_t now_us)
{
    int64_t from_us = atomic_load_explicit(&health->warm_from_us, memory_order_relaxed);
    return from_us && now_us - from_us < slow_start_us;
}

/* How far into a slow start of that length it is, from 0 to 1. */
static inline double health_warmth(const struct health *health, int64_t slow_start_us,
                                   int64_t now_us)
{
    int64_t from_us = atomic_load_explicit(&health->warm_from_us, memory_order_relaxed);
    if (!health_is_warming(health, slow_start_us, now_us))
        return 1;
    return now_us > from_us ? (double)(now_us - from_us) / (double)slow_start_us : 0;
}

void health_note_request(struct health *health, int64_t now_us);

/* Returns whether that opened the breaker. */
bool health_note_outcome(struct health *health, enum health_outcome outcome, int64_t now_us);

/* Some of a reply has come. Cheap enough for every token. */
static inline void health_note_progress(struct health *health)
{
    if (!atomic_load_explicit(&health->progressed, memory_order_relaxed))
        atomic_store_explicit(&health->progressed, true, memory_order_relaxed);
}

/* It is a new process, or has been away: all is forgiven, and its slow start begins. */
void health_restart(struct health *health, int64_t now_us);
