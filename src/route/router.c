#include "route/router.h"

#include <assert.h>
#include <math.h>

#include "base/memory.h"

enum {
    /* A full cache of a million tokens takes about half a mebibyte of the index. */
    INDEX_BYTES_PER_ROW = 1 << 20,
    LEAST_INDEX_BYTES = 16 << 20,
    MOST_INDEX_BYTES = 256 << 20,

    /* A session's slot holds the rest of its hash, and its row plus one. */
    SESSION_SLOTS = 1 << 18,
    SESSION_ROW_MASK = 0xFFFF,

    /* Retries are bought with credit, which requests and the passing of time earn. */
    RETRY_PRICE = 1000,
    CREDIT_PER_REQUEST = RETRY_PRICE / 5,
    CREDIT_PER_MS = 10 * RETRY_PRICE / 1000,
    MOST_CREDIT = 256 * RETRY_PRICE,
};

struct router *router_create(size_t expected_rows)
{
    /* One block, aligned by hand, since calloc leaves the rows untouched until they are used. */
    char *block = memory_zeroed(1, alignof(struct router) + sizeof(struct router) +
                                       ROUTER_MAX_ROWS * sizeof(struct router_row));
    struct router *router = (struct router *)(block + -(uintptr_t)block % alignof(struct router));
    size_t bytes = expected_rows * INDEX_BYTES_PER_ROW;
    bytes = bytes < LEAST_INDEX_BYTES ? LEAST_INDEX_BYTES : bytes;
    router->allocation = block;
    router->rows = (struct router_row *)(router + 1);
    router->prefixes =
        prefix_create(ROUTER_MAX_ROWS, bytes < MOST_INDEX_BYTES ? bytes : MOST_INDEX_BYTES);
    router->sessions = memory_zeroed(SESSION_SLOTS, sizeof(*router->sessions));
    router->retry_credit = MOST_CREDIT;
    return router;
}

void router_destroy(struct router *router)
{
    if (!router)
        return;
    for (uint32_t row = 0; row < router->row_count; row++)
        pthread_mutex_destroy(&router->rows[row].lock);
    prefix_destroy(router->prefixes);
    free((void *)router->sessions);
    free(router->allocation);
}

/* Precondition: the row is locked, or not yet shared. */
static void resize_cache(struct router *router, uint32_t row)
{
    prefix_set_capacity(router->prefixes, row,
                        (uint64_t)prefill_capacity(&router->rows[row].prefill));
}

void router_grow(struct router *router, uint32_t row_count)
{
    assert(row_count <= ROUTER_MAX_ROWS);
    for (uint32_t row = router->row_count; row < row_count; router->row_count = ++row) {
        pthread_mutex_init(&router->rows[row].lock, NULL);
        router_allow(router, row, ROUTER_UNLIMITED);
        prefill_init(&router->rows[row].prefill);
        resize_cache(router, row);
    }
}

static void stamp(_Atomic uint64_t *last, _Atomic uint64_t *turns)
{
    uint64_t turn = atomic_fetch_add_explicit(turns, 1, memory_order_relaxed) + 1;
    atomic_store_explicit(last, turn, memory_order_relaxed);
}

static _Atomic uint64_t *session_slot(const struct router *router, uint64_t session)
{
    return &router->sessions[session % SESSION_SLOTS];
}

uint32_t router_session_home(const struct router *router, uint64_t session)
{
    uint64_t slot = atomic_load_explicit(session_slot(router, session), memory_order_relaxed);
    return (slot ^ session) > SESSION_ROW_MASK ? ROUTER_NO_ROW
                                               : (uint32_t)(slot & SESSION_ROW_MASK) - 1;
}

void router_set_home(struct router *router, uint64_t session, uint32_t row)
{
    *session_slot(router, session) = (session & ~(uint64_t)SESSION_ROW_MASK) | (row + 1);
}

bool router_take(struct router *router, uint32_t row, uint32_t seen,
                 const struct router_order *order, int64_t now_us, struct router_claim *claim)
{
    struct router_row *state = &router->rows[row];
    uint32_t active = router_active(router, row);
    do {
        if (active > seen)
            return false;
    } while (!atomic_compare_exchange_weak(&state->active, &active, active + 1));
    if (active >= atomic_load(&state->allowance)) { /* it has just been lowered */
        atomic_fetch_sub(&state->active, 1);
        return false;
    }
    stamp(&state->last_turn, &router->turns);
    if (order->is_cold)
        stamp(&state->last_cold_turn, &router->cold_turns);
    if (order->session)
        router_set_home(router, order->session, row);
    health_note_request(&state->health, now_us);

    size_t size = order->prompt ? order->prompt->size : 0;
    size_t saved = order->prompt ? route_prompt_bytes(order->prompt, order->blocks_matched) : 0;
    *claim = (struct router_claim){row,
                                   true,
                                   order->blocks_matched,
                                   {.work = (double)(size - saved + PREFILL_OVERHEAD_BYTES),
                                    .saved = (double)saved,
                                    .is_awaited = order->shows_first_token,
                                    .is_behind_others = order->is_behind_others}};
    pthread_mutex_lock(&state->lock);
    if (order->prompt)
        claim->ticket.depth = (double)prefix_insert(router->prefixes, row, order->prompt);
    prefill_admit(&state->prefill, &claim->ticket, now_us);
    pthread_mutex_unlock(&state->lock);
    return true;
}

static void leave_queue(struct router *router, struct router_claim *claim, bool timed,
                        int64_t now_us)
{
    struct router_row *state = &router->rows[claim->row];
    pthread_mutex_lock(&state->lock);
    prefill_leave(&state->prefill, &claim->ticket, timed, now_us);
    if (timed)
        resize_cache(router, claim->row);
    pthread_mutex_unlock(&state->lock);
}

void router_note_first_token(struct router *router, struct router_claim *claim, int64_t now_us)
{
    leave_queue(router, claim, true, now_us);
}

bool router_release(struct router *router, struct router_claim *claim, enum health_outcome outcome,
                    int64_t now_us)
{
    if (!claim->is_held)
        return false;
    claim->is_held = false;
    if (claim->ticket.is_open)
        leave_queue(router, claim, false, now_us);
    bool opened = health_note_outcome(&router->rows[claim->row].health, outcome, now_us);
    uint32_t before = atomic_fetch_sub(&router->rows[claim->row].active, 1);
    assert(before > 0);
    return opened;
}

void router_retract(struct router *router, const struct router_claim *claim,
                    const struct route_prompt *prompt)
{
    pthread_mutex_lock(&router->rows[claim->row].lock);
    prefix_erase(router->prefixes, claim->row, prompt, claim->blocks_matched);
    pthread_mutex_unlock(&router->rows[claim->row].lock);
}

bool router_spend_retry(struct router *router)
{
    int64_t credit = router->retry_credit;
    while (credit >= RETRY_PRICE) {
        if (atomic_compare_exchange_weak(&router->retry_credit, &credit, credit - RETRY_PRICE))
            return true;
    }
    return false;
}

static void earn_retries(struct router *router, int64_t elapsed_us)
{
    uint64_t turns = router->turns;
    int64_t earned = (int64_t)(turns - router->turns_credited) * CREDIT_PER_REQUEST +
                     elapsed_us / 1000 * CREDIT_PER_MS;
    int64_t room = (earned > MOST_CREDIT ? earned : MOST_CREDIT) - router->retry_credit;
    router->turns_credited = turns;
    router->retry_credit += earned < room ? earned : room;
}

void router_forget(struct router *router, uint32_t row)
{
    struct router_row *state = &router->rows[row];
    state->was_healthy = false; /* so that whatever answers there next counts as restarted */
    state->engine_progress = state->engine_started_at = 0;
}

/* A comparison with NaN is false, so what an engine does not say is no sign of a restart. */
static bool has_restarted(const struct router_row *state, const struct router_news *news)
{
    bool same_process = news->started_at == state->engine_started_at;
    return news->healthy && state->was_ever_healthy &&
           (news->progress < state->engine_progress ||
            (state->engine_started_at > 0 && news->started_at > state->engine_started_at) ||
            (!state->was_healthy && !same_process));
}

/* A reply that is not streamed is silent until it is whole, so silence counts against an instance
 * only if a stream is waiting, or if its own counters stand still while it has work. */
static void watch_progress(struct router_row *state, const struct router_news *news, bool awaited,
                           int64_t stall_after_us, int64_t now_us)
{
    bool moved = atomic_exchange(&state->health.progressed, false) ||
                 news->progress > state->engine_progress;
    bool owes = awaited || (news->requests > 0 && !isnan(news->progress));
    if (moved || !owes)
        state->progress_at_us = now_us;
    state->health.stalled = stall_after_us && now_us - state->progress_at_us > stall_after_us;
}

static void review_row(struct router *router, uint32_t row, const struct router_news *news,
                       double fleet_speed, int64_t stall_after_us, int64_t now_us)
{
    struct router_row *state = &router->rows[row];
    bool restarted = has_restarted(state, news);
    bool arrived = news->healthy && !state->was_healthy && router->turns > 0;
    if (restarted || arrived)
        health_restart(&state->health, now_us);
    double stated_speed = news->prefill_tokens_per_second * ROUTE_BYTES_PER_TOKEN / 1e6;
    pthread_mutex_lock(&state->lock);
    if (restarted) {
        prefix_clear(router->prefixes, row);
        prefill_unlearn(&state->prefill);
    }
    prefill_review(
        &state->prefill, stated_speed > 0 ? fmin(fmax(stated_speed, 1e-6), 1e3) : fleet_speed,
        fmin(news->cache_tokens > 0 ? news->cache_tokens * ROUTE_BYTES_PER_TOKEN : 0, 1e12),
        now_us - router->reviewed_at_us);
    resize_cache(router, row);
    bool awaited = state->prefill.awaited > 0;
    pthread_mutex_unlock(&state->lock);

    watch_progress(state, news, awaited, stall_after_us, now_us);
    state->was_ever_healthy |= state->was_healthy = news->healthy;
    if (!isnan(news->progress))
        state->engine_progress = news->progress;
    if (!isnan(news->started_at))
        state->engine_started_at = news->started_at;
}

/* What an instance with no record of its own is taken to manage; 0 if none has one. */
static double speed_of_fleet(struct router *router)
{
    double work = 0;
    double time_us = 0;
    for (uint32_t row = 0; row < router->row_count; row++) {
        pthread_mutex_lock(&router->rows[row].lock);
        work += router->rows[row].prefill.work_seen;
        time_us += router->rows[row].prefill.time_seen_us;
        pthread_mutex_unlock(&router->rows[row].lock);
    }
    return work > 1 && time_us > 1 ? work / time_us : 0;
}

void router_review(struct router *router, const struct router_news *news, int64_t stall_after_us,
                   int64_t now_us)
{
    if (!router->reviewed_at_us)
        router->reviewed_at_us = now_us;
    double fleet_speed = speed_of_fleet(router);
    for (uint32_t row = 0; row < router->row_count; row++)
        review_row(router, row, &news[row], fleet_speed, stall_after_us, now_us);
    earn_retries(router, now_us - router->reviewed_at_us);
    router->reviewed_at_us = now_us;
}
