/* All that the gateway has sent to its instances and learned from them, by row. It is shared by the
 * gateway's threads: choosing only reads it, and recording a request locks only that row. Times are
 * in microseconds. */
#pragma once

#include <pthread.h>
#include <stdalign.h>

#include "route/health.h"
#include "route/prefill.h"
#include "route/prefix.h"

enum {
    ROUTER_MAX_ROWS = 16384
};

#define ROUTER_NO_ROW UINT32_MAX
#define ROUTER_UNLIMITED UINT32_MAX

struct router_row {
    /* What each choice reads comes first, to share cache lines. */
    alignas(64) _Atomic uint32_t active;
    _Atomic uint32_t allowance;      /* this gateway's part of a cap that several share */
    _Atomic uint64_t last_turn;      /* 0 if it was never chosen */
    _Atomic uint64_t last_cold_turn; /* likewise, for a request that nobody had cached */
    struct health health;
    struct prefill prefill;
    pthread_mutex_t lock; /* for changing `prefill` and the row's part of the prefix index */
    /* The reviewer's own. */
    int64_t progress_at_us;
    double engine_progress;
    double engine_started_at;
    bool was_healthy;
    bool was_ever_healthy;
};

struct router {
    struct router_row *rows;
    _Atomic uint32_t row_count;
    atomic_bool has_rationed; /* some row has had an allowance */
    struct prefix_index *prefixes;
    _Atomic uint64_t *sessions;
    void *allocation;
    int64_t reviewed_at_us;
    alignas(64) _Atomic uint64_t turns;
    _Atomic uint64_t cold_turns;
    _Atomic int64_t retry_credit;
    uint64_t turns_credited;
};

/* One attempt's hold on an instance. Zeroed, it holds nothing. */
struct router_claim {
    uint32_t row;
    bool is_held;
    uint16_t blocks_matched;
    struct prefill_ticket ticket;
};

/* The prefix index is sized for about that many instances. */
struct router *router_create(size_t expected_rows);
void router_destroy(struct router *router);

/* Makes sure that there are at least this many rows. Only the reviewer may call it. */
void router_grow(struct router *router, uint32_t row_count);

static inline uint32_t router_active(const struct router *router, uint32_t row)
{
    return atomic_load_explicit(&router->rows[row].active, memory_order_relaxed);
}

static inline uint32_t router_allowance(const struct router *router, uint32_t row)
{
    return atomic_load_explicit(&router->rows[row].allowance, memory_order_relaxed);
}

/* For the reviewer. From then on the row's count stays within the greater of the allowance and of
 * what a sequentially consistent load of it gives next. */
static inline void router_allow(struct router *router, uint32_t row, uint32_t allowance)
{
    if (allowance != ROUTER_UNLIMITED && !router->has_rationed)
        router->has_rationed = true;
    if (router_allowance(router, row) != allowance)
        atomic_store(&router->rows[row].allowance, allowance);
}

/* What is being sent, for router_take(). */
struct router_order {
    const struct route_prompt *prompt; /* NULL if the policy has no use for it */
    uint64_t session;                  /* 0 for none */
    uint16_t blocks_matched;
    bool is_cold;
    bool shows_first_token;
    bool is_behind_others; /* see struct prefill_ticket */
};

/* Counts a request on the row and fills the claim, unless the row's count has risen above `seen`
 * or is at its allowance. */
bool router_take(struct router *router, uint32_t row, uint32_t seen,
                 const struct router_order *order, int64_t now_us, struct router_claim *claim);

/* For a claim whose ticket is awaited and open. */
void router_note_first_token(struct router *router, struct router_claim *claim, int64_t now_us);

/* Safe to repeat. Returns whether that opened the row's breaker. */
bool router_release(struct router *router, struct router_claim *claim, enum health_outcome outcome,
                    int64_t now_us);

/* Says that the instance never took the prompt of a claim, which may have been released. */
void router_retract(struct router *router, const struct router_claim *claim,
                    const struct route_prompt *prompt);

/* Where a session last went, or ROUTER_NO_ROW. Old sessions give way to new ones. */
uint32_t router_session_home(const struct router *router, uint64_t session);
void router_set_home(struct router *router, uint64_t session, uint32_t row);

/* Whether a "busy" reply may be retried. Such retries are held to a fifth of all requests, plus a
 * few each second, so that they cannot multiply the load on a fleet that is already overloaded. */
bool router_spend_retry(struct router *router);

/* Says that the row will stand for another server, or none. For the reviewer. */
void router_forget(struct router *router, uint32_t row);

/* What an instance says of itself. A number that it does not give is NaN. */
struct router_news {
    bool healthy;
    double prefill_tokens_per_second;
    double cache_tokens;
    double requests; /* running or waiting */
    double progress; /* any count that grows as it works, and starts again with the process */
    double started_at;
};

/* Called every so often by one thread, the reviewer, with news for every row. */
void router_review(struct router *router, const struct router_news *news, int64_t stall_after_us,
                   int64_t now_us);
