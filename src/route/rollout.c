#include "route/rollout.h"

#include "base/memory.h"

enum {
    FIRST_PAUSE_MS = 1000,
    LONGEST_PAUSE_MS = 300000,
    SURGE_PARTS = 4, /* an update runs one part in so many beyond what is wanted */
};

struct census {
    struct rollout_starts missing;            /* of the kept */
    int64_t waiting, unsteady, steady, ready; /* among them */
    struct rollout_starts cover;              /* with the fallback's that are on their way */
    struct rollout_server *outdated;          /* the least busy that is cover, and old */
    bool is_any_going;
};

void rollout_note_failure(struct rollout_backoff *backoff, int64_t ordered_at_ms, int64_t now_ms)
{
    if (ordered_at_ms < backoff->failed_at_ms)
        return;
    int64_t pause_ms = (int64_t)FIRST_PAUSE_MS << (backoff->failures < 16 ? backoff->failures : 16);
    *backoff = (struct rollout_backoff){
        backoff->failures + 1, now_ms,
        now_ms + (pause_ms < LONGEST_PAUSE_MS ? pause_ms : LONGEST_PAUSE_MS)};
}

static int64_t least_of(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t sum_of(struct rollout_starts starts)
{
    return starts.firm + starts.loose;
}

/* Those most worth keeping come first. */
static int compare_worth(const void *first, const void *second)
{
    const struct rollout_server *a = *(struct rollout_server *const *)first;
    const struct rollout_server *b = *(struct rollout_server *const *)second;
    if (a->phase != b->phase)
        return a->phase > b->phase ? -1 : 1;
    if (a->is_leaving != b->is_leaving)
        return a->is_leaving - b->is_leaving;
    if (a->open != b->open)
        return a->open > b->open ? -1 : 1;
    return a < b ? -1 : 1;
}

static bool take_place(struct rollout_starts *missing, const struct rollout_server *server)
{
    int64_t *places = server->is_firm && missing->firm ? &missing->firm : &missing->loose;
    if (!*places)
        return false;
    --*places;
    return true;
}

/* Keeps those that it can, taking back any that were leaving. The rest become NULL. */
static void keep(const struct rollout_terms *terms, struct rollout_server **ranked, size_t count,
                 struct census *census)
{
    int64_t steady_ms = terms->backoff.failures ? ROLLOUT_PROVEN_MS : ROLLOUT_STEADY_MS;
    for (size_t i = 0; i < count; i++) {
        struct rollout_server *server = ranked[i];
        if (server->phase == ROLLOUT_STOPPING || server->revision != terms->revision ||
            server->must_move || !take_place(&census->missing, server))
            continue;
        ranked[i] = NULL;
        server->is_leaving = false;
        bool is_ready = server->phase == ROLLOUT_READY;
        bool is_steady = is_ready && terms->now_ms - server->since_ms >= steady_ms;
        census->ready += is_ready;
        census->steady += is_steady;
        census->waiting += server->phase == ROLLOUT_WAITING;
        census->unsteady += server->phase != ROLLOUT_WAITING && !is_steady;
    }
}

static bool falls_back(const struct rollout_terms *terms)
{
    return terms->fallback && terms->backoff.failures;
}

static void keep_cover(const struct rollout_terms *terms, struct rollout_server **ranked,
                       size_t count, struct census *census)
{
    for (size_t i = 0; i < count; i++) {
        struct rollout_server *server = ranked[i];
        if (!server)
            continue;
        bool is_old = server->revision != terms->revision;
        bool is_fallback = falls_back(terms) && server->revision == terms->fallback;
        bool serves = server->phase == ROLLOUT_READY ||
                      (is_fallback && server->phase != ROLLOUT_STOPPING && !server->must_move);
        bool may_return =
            server->phase == ROLLOUT_STARTING && server->was_ready && !server->must_move;
        int64_t have = sum_of(census->cover) + (is_old ? census->steady : census->ready);
        server->is_leaving = !(serves || may_return) || (server->is_leaving && !is_fallback) ||
                             have >= terms->wanted;
        census->is_any_going |= server->is_leaving && !server->is_asleep;
        if (server->is_leaving)
            continue;
        if (is_old)
            census->outdated = server;
        if (serves)
            ++*(server->is_firm ? &census->cover.firm : &census->cover.loose);
    }
}

static struct rollout_starts limit(struct rollout_starts starts, int64_t most)
{
    most = most > 0 ? most : 0;
    starts.firm = least_of(starts.firm, most);
    starts.loose = least_of(starts.loose, most - starts.firm);
    return starts;
}

/* A revision that fails, and has nothing ready, tries one server at a time. */
static struct rollout_starts plan_current(const struct rollout_terms *terms,
                                          const struct census *census)
{
    int64_t kept = terms->wanted - sum_of(census->missing);
    int64_t surge = (terms->wanted + SURGE_PARTS - 1) / SURGE_PARTS;
    int64_t most = terms->wanted + surge - kept - sum_of(census->cover);
    if (terms->backoff.failures && !census->ready)
        most = least_of(most, 1 - kept);
    return limit(census->missing, terms->now_ms < terms->backoff.until_ms ? 0 : most);
}

static struct rollout_starts plan_fallback(const struct rollout_terms *terms,
                                           const struct census *census)
{
    if (!falls_back(terms) || terms->now_ms < terms->fallback_backoff.until_ms)
        return (struct rollout_starts){0};
    int64_t firm = terms->least > census->cover.firm ? terms->least - census->cover.firm : 0;
    return limit((struct rollout_starts){firm, terms->wanted},
                 terms->wanted - census->ready - sum_of(census->cover));
}

struct rollout_plan rollout_plan(const struct rollout_terms *terms, struct rollout_server *servers,
                                 size_t count)
{
    struct rollout_server **ranked = memory_zeroed(count + 1, sizeof(*ranked));
    for (size_t i = 0; i < count; i++)
        ranked[i] = &servers[i];
    qsort((void *)ranked, count, sizeof(*ranked), compare_worth);
    int64_t firm = least_of(terms->least, terms->wanted);
    struct census census = {{firm, terms->wanted - firm}};
    keep(terms, ranked, count, &census);
    keep_cover(terms, ranked, count, &census);
    free((void *)ranked);

    struct rollout_plan plan = {plan_current(terms, &census), plan_fallback(terms, &census)};
    /* Where there is no room for both, the old make way, one at a time and on the first try only.
     */
    if (census.waiting && !census.unsteady && !census.is_any_going && !terms->backoff.failures &&
        terms->now_ms - terms->calm_since_ms >= ROLLOUT_PATIENCE_MS) {
        if (census.outdated)
            plan.makes_way = census.outdated->is_leaving = true;
        else
            plan.has_no_room =
                terms->fallback && terms->has_made_way && !census.ready && !sum_of(census.cover);
    }
    return plan;
}
