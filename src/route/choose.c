#include "route/choose.h"

#include <assert.h>

#include "route/bar.h"
#include "route/peers.h"
#include "route/policy.h"
#include "route/pools.h"
#include "route/tier.h"

void route_tried_add(struct route_tried *tried, uint32_t row)
{
    while (tried->words.count <= row / 64)
        ARRAY_PUSH(&tried->words, 0);
    tried->words.items[row / 64] |= UINT64_C(1) << row % 64;
}

void route_tried_clear(struct route_tried *tried)
{
    ARRAY_FREE(&tried->words);
}

static inline bool was_tried(const struct route_tried *tried, uint32_t row)
{
    return row / 64 < tried->words.count && (tried->words.items[row / 64] >> row % 64 & 1);
}

void route_ballot_free(struct route_ballot *ballot)
{
    ARRAY_FREE(&ballot->candidates);
}

/* Without a cap, the whole queue would pour into an engine's own, where shares mean nothing. */
static inline bool is_refilled(const struct route_request *request,
                               const struct route_candidate *candidate)
{
    const struct route_member *member = candidate->member;
    double sent_since = (double)candidate->active - member->active_at_scrape;
    return member->max_requests == UINT32_MAX && sent_since > 0 &&
           member->waiting + sent_since >= (double)request->fleet->settings->saturated_at;
}

__attribute__((always_inline)) static inline enum route_verdict
judge(const struct route_request *request, const struct route_candidate *candidate)
{
    if (was_tried(request->tried, candidate->member->row))
        return ROUTE_TRIED;
    if (candidate->member->pool && !route_pool_serves(candidate->member->pool, request->consumer))
        return ROUTE_NOT_OURS;
    if (candidate->member->prefillers && !candidate->splits &&
        request->fleet->settings->handshake == ROUTE_HANDSHAKE_SGLANG)
        return ROUTE_NO_PREFILL;
    if (request->model->resreq || request->resreq || request->tier) {
        struct route_view view;
        route_view_make(&view, request->fleet, candidate);
        if (request->model->resreq && !resreq_selects(request->model->resreq, &view.subject))
            return ROUTE_OFF_ROUTE;
        if (request->resreq && !resreq_selects(request->resreq, &view.subject))
            return ROUTE_UNSELECTED;
        if (request->tier && !route_tier_admits(request->tier, request->fleet, &view.subject,
                                                candidate->member->grade, resreq_selects))
            return ROUTE_OFF_TIER;
    }
    if (request->reserved && route_rows_has(request->reserved, candidate->member->row))
        return ROUTE_AT_CAP;
    if (request->has_waited && is_refilled(request, candidate))
        return ROUTE_AT_CAP;
    return candidate->active - candidate->elsewhere < candidate->member->max_requests
               ? ROUTE_CANDIDATE
               : ROUTE_AT_CAP;
}

/* Tokens are taken to be spread evenly over the prompt's bytes. */
static void match_exactly(const struct route_request *request, struct route_candidate *candidate)
{
    const struct route_exact *exact = &request->exact;
    const struct route_prompt *prompt = request->prompt;
    size_t held;
    if (!exact->count_held(exact->context, request, candidate->member, &held))
        return;
    uint16_t blocks = recent_match(exact->recent, candidate->member->row, prompt,
                                   candidate->blocks_matched, request->now_us);
    size_t sent = route_prompt_bytes(prompt, blocks);
    size_t bytes = prompt->size * held / exact->token_count;
    while (blocks < prompt->count && prompt->ends[blocks] <= bytes)
        blocks++;
    candidate->blocks_matched = blocks;
    candidate->cached_bytes = (uint32_t)(bytes > sent ? bytes : sent);
}

/* For a member whose role is decode. */
static bool would_split(const struct route_request *request,
                        const struct route_candidate *candidate)
{
    const struct route_settings *settings = request->fleet->settings;
    if (!request->may_split || !candidate->member->prefillers->members.count)
        return false;
    if (settings->handshake == ROUTE_HANDSHAKE_SGLANG)
        return true;
    assert(request->prompt);
    size_t size = request->prompt->size;
    size_t uncached = size - candidate->cached_bytes;
    size_t tokens = request->exact.token_count && size
                        ? request->exact.token_count * uncached / size
                        : uncached / ROUTE_BYTES_PER_TOKEN;
    return tokens >= (size_t)settings->split_at;
}

/* Gateways that go by the same news would all fill the same gap. So each of our requests since then
 * stands for one from every other that is busy, too. */
static void count_elsewhere(const struct route_fleet *fleet, struct route_candidate *candidate)
{
    const struct route_elsewhere *news = &fleet->shared.items[candidate->member->row].elsewhere;
    uint32_t since =
        candidate->active > news->own_at_news ? candidate->active - news->own_at_news : 0;
    candidate->elsewhere = news->active + since * news->echoes;
    candidate->active += candidate->elsewhere;
}

/* A session that is new to this gateway may not be new to another. All of them give it the same
 * home, by rendezvous hashing (Thaler and Ravishankar, 1998). */
static void find_common_home(const struct route_request *request, struct route_ballot *ballot)
{
    struct route_candidate *home = NULL;
    uint64_t highest = 0;
    ARRAY_EACH (candidate, &ballot->candidates) {
        if (candidate->is_home)
            return;
        if (candidate->verdict != ROUTE_CANDIDATE && candidate->verdict != ROUTE_AT_CAP)
            continue;
        const uint64_t *name = &request->fleet->shared.items[candidate->member->row].name_hash;
        uint64_t draw = route_hash(request->session ^ *name, SLICE("home"));
        if (draw >= highest) {
            highest = draw;
            home = candidate;
        }
    }
    if (home) {
        home->is_home = true;
        ballot->is_cold &= home->verdict != ROUTE_CANDIDATE;
    }
}

/* Members are in order of row, so each group of the prefix index is matched once. Returns whether
 * any is in its slow start. It is compiled twice, so that a lone gateway pays nothing for others.
 */
__attribute__((always_inline)) static inline bool gather(const struct router *router,
                                                         const struct route_request *request,
                                                         struct route_ballot *ballot, bool is_alone)
{
    const struct route_prompt *prompt = request->prompt;
    const struct router_row *rows = router->rows;
    int64_t now_us = request->now_us;
    int64_t slow_start_us = 1000 * request->fleet->settings->slow_start_ms;
    uint32_t home =
        request->session ? router_session_home(router, request->session) : ROUTER_NO_ROW;
    uint32_t group_end = 0;
    uint16_t blocks[PREFIX_GROUP_ROWS];
    size_t count = request->model->members.count, running = 0;
    bool is_cold = true, any_warming = false;
    ARRAY_RESERVE(&ballot->candidates, count);
    for (size_t i = 0; i < count; i++) {
        const struct route_member *member = &request->model->members.items[i];
        struct route_candidate *candidate = &ballot->candidates.items[i];
        uint32_t row = member->row;
        *candidate = (struct route_candidate){
            .member = member,
            .standing = health_standing(&rows[row].health, now_us),
            .active = router_active(router, row),
            .is_home = row == home,
        };
        if (!is_alone && request->fleet->neighbours)
            count_elsewhere(request->fleet, candidate);
        any_warming |= health_is_warming(&rows[row].health, slow_start_us, now_us);
        if (prompt && row >= group_end) {
            uint32_t group = row / PREFIX_GROUP_ROWS;
            group_end = (group + 1) * PREFIX_GROUP_ROWS;
            ballot->usual_blocks =
                prefix_match(router->prefixes, prompt, group, ballot->usual_blocks, blocks);
        }
        if (prompt) {
            candidate->blocks_matched = blocks[row + PREFIX_GROUP_ROWS - group_end];
            candidate->cached_bytes =
                (uint32_t)route_prompt_bytes(prompt, candidate->blocks_matched);
            if (member->is_tracked && request->exact.token_count)
                match_exactly(request, candidate);
        }
        candidate->splits = member->prefillers && would_split(request, candidate);
        candidate->verdict = judge(request, candidate);
        if (!is_alone && candidate->verdict == ROUTE_CANDIDATE &&
            candidate->active - candidate->elsewhere >= router_allowance(router, row))
            candidate->verdict = ROUTE_AT_CAP;
        if (candidate->verdict == ROUTE_CANDIDATE) {
            running++;
            is_cold = is_cold && !candidate->cached_bytes && !candidate->is_home;
        }
    }
    ballot->candidates.count = count;
    ballot->running = running;
    ballot->is_cold = is_cold;
    return any_warming;
}

/* Any other instance would not know the response, so its keeper is worth waiting for. */
static bool bind_to_keeper(const struct router *router, const struct route_request *request,
                           struct route_ballot *ballot)
{
    uint32_t row = router_session_home(router, request->continues);
    const struct route_candidate *keeper = NULL;
    ARRAY_EACH (candidate, &ballot->candidates) {
        if (candidate->member->row == row &&
            (candidate->verdict == ROUTE_CANDIDATE || candidate->verdict == ROUTE_AT_CAP))
            keeper = candidate;
    }
    if (!keeper)
        return false;
    ARRAY_EACH (candidate, &ballot->candidates) {
        if (candidate != keeper)
            candidate->verdict = ROUTE_NOT_KEEPER;
    }
    ballot->running = keeper->verdict == ROUTE_CANDIDATE;
    return true;
}

/* An instance that has just come back is empty, so every policy would flood it while it is at its
 * slowest. It may have one request, plus a share of the others' mean that grows to all of it. */
static void hold_back_the_warming(const struct router *router, const struct route_request *request,
                                  struct route_ballot *ballot)
{
    int64_t slow_start_us = 1000 * request->fleet->settings->slow_start_ms;
    double total = NAN;
    ARRAY_EACH (candidate, &ballot->candidates) {
        double warmth = health_warmth(&router->rows[candidate->member->row].health, slow_start_us,
                                      request->now_us);
        if (warmth == 1 || candidate->standing != HEALTH_READY || ballot->running < 2)
            continue;
        if (isnan(total)) {
            total = 0;
            ARRAY_EACH (other, &ballot->candidates)
                total += other->verdict == ROUTE_CANDIDATE ? other->active : 0;
        }
        if (candidate->active >
            warmth * (total - candidate->active) / (double)(ballot->running - 1))
            candidate->standing = HEALTH_WARMING;
    }
}

/* Whether some member is full, and none that works has room. */
static bool is_saturated(const struct route_request *request, const struct route_ballot *ballot)
{
    bool any_full = false;
    ARRAY_EACH (candidate, &ballot->candidates) {
        bool strained = candidate->member->is_saturated || candidate->standing == HEALTH_BUSY;
        if (candidate->verdict == ROUTE_AT_CAP ||
            (candidate->verdict == ROUTE_CANDIDATE && strained && !request->is_urgent))
            any_full = true;
        else if (candidate->verdict == ROUTE_CANDIDATE && candidate->standing <= HEALTH_BUSY)
            return false;
    }
    return any_full;
}

static int compare_by_order(const struct route_request *request, const struct route_candidate *a,
                            const struct route_candidate *b)
{
    struct route_view first, second;
    route_view_make(&first, request->fleet, a);
    route_view_make(&second, request->fleet, b);
    return route_compare(request, &first.subject, a->member->grade, &second.subject,
                         b->member->grade);
}

/* A slow start is no reason to pay for a dearer model. */
static bool is_better(const struct router *router, const struct route_request *request,
                      bool ordered, const struct route_candidate *a,
                      const struct route_candidate *b)
{
    if (a->standing != b->standing &&
        (!request->tier || a->member->grade == b->member->grade || a->standing > HEALTH_WARMING ||
         b->standing > HEALTH_WARMING))
        return a->standing < b->standing;
    int order = ordered ? compare_by_order(request, a, b) : 0;
    if (order)
        return order < 0;
    if (a->member->is_saturated != b->member->is_saturated)
        return b->member->is_saturated;
    if (a->cost != b->cost)
        return a->cost < b->cost;
    return atomic_load_explicit(&router->rows[a->member->row].last_turn, memory_order_relaxed) <
           atomic_load_explicit(&router->rows[b->member->row].last_turn, memory_order_relaxed);
}

void route_vote(const struct router *router, const struct route_request *request,
                struct route_ballot *ballot)
{
    bool any_warming = request->fleet->neighbours || router->has_rationed
                           ? gather(router, request, ballot, false)
                           : gather(router, request, ballot, true);
    if (request->is_from_peer)
        route_peers_exclude(ballot, ROUTE_PEER_BARRED);
    bool is_bound = request->continues && bind_to_keeper(router, request, ballot);
    if (request->model->has_peers && route_peers_are_needless(ballot))
        route_peers_exclude(ballot, ROUTE_PEER_NEEDLESS);
    ballot->bar = (struct route_bar){0};
    if (request->tier && !is_bound)
        route_bar_raise(request, ballot);
    if (request->session && request->fleet->neighbours)
        find_common_home(request, ballot);
    if (any_warming)
        hold_back_the_warming(router, request, ballot);
    route_policy_apply(router, request, ballot, NULL);
    ballot->winner = NULL;
    ballot->is_saturated = is_saturated(request, ballot);
    bool ordered = route_is_ordered(request);
    for (size_t i = 0; !ballot->is_saturated && i < ballot->candidates.count; i++) {
        const struct route_candidate *candidate = &ballot->candidates.items[i];
        if (candidate->verdict == ROUTE_CANDIDATE &&
            (!ballot->winner || is_better(router, request, ordered, candidate, ballot->winner)))
            ballot->winner = candidate;
    }
    ballot->pool = ballot->winner ? NULL : route_pools_find(request, ballot);
    ballot->awaits_start = ballot->pool && !ballot->pool->refusal && !ballot->is_saturated;
    ballot->is_saturated |= ballot->awaits_start;
}

void route_ballot_add_reach(const struct route_ballot *ballot, struct route_rows *reach)
{
    ARRAY_EACH (candidate, &ballot->candidates) {
        bool works = candidate->standing <= HEALTH_BUSY || candidate->member->is_saturated;
        if (candidate == ballot->winner || candidate->verdict == ROUTE_AT_CAP ||
            (candidate->verdict == ROUTE_CANDIDATE && works))
            route_rows_add(reach, candidate->member->row);
    }
}

bool route_take(struct router *router, const struct route_request *request,
                const struct route_ballot *ballot, struct router_claim *claim)
{
    const struct route_candidate *winner = ballot->winner;
    struct router_order order = {
        request->prompt, request->session,           winner->blocks_matched,
        ballot->is_cold, request->shows_first_token, route_queued_elsewhere(request, winner) > 0};
    /* The work is another's. vLLM goes on to cache the blocks that it fetches; SGLang does not. */
    if (winner->splits) {
        order.shows_first_token = false;
        if (request->fleet->settings->handshake == ROUTE_HANDSHAKE_VLLM)
            order.blocks_matched = (uint16_t)request->prompt->count;
        else
            order.prompt = NULL;
    }
    if (!router_take(router, winner->member->row, winner->active - winner->elsewhere, &order,
                     request->now_us, claim))
        return false;
    claim->blocks_matched = winner->blocks_matched;
    return true;
}

/* Threads that choose at the same moment find the same member. One gets it; the rest look again. */
const struct route_member *route_choose(struct router *router, const struct route_request *request,
                                        struct route_ballot *ballot, struct router_claim *claim)
{
    do
        route_vote(router, request, ballot);
    while (ballot->winner && !route_take(router, request, ballot, claim));
    return ballot->winner ? ballot->winner->member : NULL;
}
