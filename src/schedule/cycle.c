/* One cycle: divide each group, evict any excess, give out room in the queue's order, and start
 * what has room. Room is at first only held, so a request that turns out to have the better right
 * can still take it, and nobody is started only to be evicted. */
#include "govern/entitle.h"
#include "schedule/evict.h"
#include "schedule/repartition.h"
#include "schedule/reservation.h"
#include "schedule/transition.h"

enum {
    /* In members looked at, of which a core sees some 5,000 in a millisecond. */
    PATIENCE = 10000,
    LEISURE = 16000,
    MOST_LOOKS = 500,
    /* How soon another cycle follows one that ran out of patience. */
    UNFINISHED_MS = 50,
    /* Past use is looked at again in this part of its half-life, if nothing else happens. */
    HISTORY_STEPS = 64,
};

#define BOARD_EACH(board, scheduler)                                                               \
    for (struct board *board = (scheduler)->boards; /* NOLINT(bugprone-macro-parentheses) */       \
         (board) < (scheduler)->boards + (scheduler)->governance->groups.count; (board)++)

static void count_demand(struct scheduler *scheduler)
{
    BOARD_EACH (board, scheduler) {
        for (size_t i = 0; i < board->accounts.count; i++)
            memset(board->accounts.all[i].waiting, 0, sizeof(board->accounts.all[i].waiting));
    }
    for (size_t i = 0; i < scheduler->lines.all.count; i++) {
        const struct line *line = line_at(&scheduler->lines, i);
        struct shape *shape = line->key.shape;
        if (shape->reviewed_in != scheduler->lines.generation)
            shape_review(&scheduler->lines, shape);
        ARRAY_EACH (prospect, &shape->prospects) {
            struct account *leaf = &scheduler->boards[prospect->group].accounts.all[line->account];
            enum bundle bundle = prospect->each.of[ASSET_GPU] ? BUNDLE_DEVICES : BUNDLE_PLAIN;
            ASSET_EACH (asset)
                leaf->waiting[bundle][asset] +=
                    (double)line->members * (double)prospect->each.of[asset];
        }
    }
}

void scheduler_survey(struct scheduler *scheduler)
{
    int64_t lasts_ms;
    uint32_t plan = governance_plan_at(scheduler->governance,
                                       scheduler->now_ms + scheduler->utc_offset_ms, &lasts_ms);
    scheduler->drifts_at_ms = lasts_ms == INT64_MAX ? INT64_MAX : scheduler->now_ms + lasts_ms;
    scheduler->era += plan != scheduler->boards[0].accounts.plan;
    fleet_survey(&scheduler->fleet);
    scheduler->round++; /* the open lots are listed anew */
    BOARD_EACH (board, scheduler) {
        struct accounts *accounts = &board->accounts;
        if (plan != accounts->plan ||
            memcmp(&accounts->nominal, &board->pool->nominal, sizeof(accounts->nominal)) != 0)
            accounts_resolve(accounts, plan, &board->pool->nominal);
        accounts->capacity = board->pool->capacity;
        accounts->lasting = board->pool->lasting;
        accounts->receding = board->pool->receding;
    }
}

static void divide(struct scheduler *scheduler)
{
    scheduler_survey(scheduler);
    count_demand(scheduler);
    BOARD_EACH (board, scheduler)
        entitle(&board->accounts);
    if (scheduler->auditor.entitlements)
        scheduler->auditor.entitlements(scheduler->auditor.context, scheduler);
}

/* Whether a line that is beyond its entitlement, and has no room, is worth a turn. Finding that out
 * takes a look at its head and at its consumer's work, so only so many get one in a cycle. */
static bool could_evict(struct scheduler *scheduler, struct line *line, struct prospect *prospect,
                        int64_t looks[2])
{
    if (looks[!line->failed_in]++ >= MOST_LOOKS) {
        scheduler->is_unfinished = true;
        return false;
    }
    struct ask ask;
    ask_make(&ask, scheduler, line, prospect);
    if (evict_is_conceivable(&ask))
        return true;
    ARRAY_PUSH(&scheduler->failed, line);
    return false;
}

/* Lists the lines that could do anything, by board and tier. */
static void sort_lines(struct scheduler *scheduler)
{
    int64_t looks[2] = {0};
    BOARD_EACH (board, scheduler)
        suspects_forget(board);
    for (size_t i = 0; i < scheduler->lines.all.count; i++) {
        struct line *line = line_at(&scheduler->lines, i);
        if (!line_head(line))
            continue;
        if (line->reservation)
            reservation_review(line);
        ARRAY_EACH (prospect, &line->key.shape->prospects) {
            struct board *board = &scheduler->boards[prospect->group];
            bool has_room = ask_may_find(scheduler, line->key.shape, prospect);
            if (!has_room && line->failed_in == scheduler->lap)
                continue;
            enum tier tier = rights_tier(&board->accounts.all[line->account], &prospect->need);
            if (has_room || tier != TIER_BEYOND || could_evict(scheduler, line, prospect, looks))
                ARRAY_PUSH(&board->lines[tier], line);
        }
    }
}

static bool take_idle_in(struct scheduler *scheduler, struct line *line, struct prospect *first,
                         const struct prospect *end)
{
    for (struct prospect *prospect = first; prospect < end; prospect++) {
        struct ask ask;
        ask_make(&ask, scheduler, line, prospect);
        if (ask_take_idle(&ask))
            return true;
    }
    return false;
}

/* Searches for victims are what could make a cycle long. When they have used up its
 * patience, the other lines wait for the next, which passes over those that have had their turn. */
static bool has_turn(struct scheduler *scheduler, const struct line *line)
{
    if (line->failed_in == scheduler->lap)
        return false;
    bool has = (line->failed_in ? scheduler->patience : scheduler->fresh_patience) > 0;
    scheduler->is_unfinished |= !has;
    return has;
}

/* Returns whether its head got room. It takes idle room in any of its groups before it evicts. */
static bool serve_line(struct ask *ask)
{
    struct scheduler *scheduler = ask->scheduler;
    struct line *line = ask->line;
    const struct shape *shape = line->key.shape;
    struct prospect *first = shape->prospects.items;
    struct prospect *end = first + shape->prospects.count;
    if (take_idle_in(scheduler, line, first, ask->prospect) || ask_take_idle(ask))
        return true;
    bool may_evict = evict_is_conceivable(ask);
    if ((!may_evict && ask->tier == TIER_BEYOND) || !has_turn(scheduler, line))
        return false;
    if (may_evict && (take_idle_in(scheduler, line, ask->prospect + 1, end) || evict_for(ask)))
        return true;
    if (ask->tier != TIER_BEYOND)
        reservation_publish(ask);
    ARRAY_PUSH(&scheduler->failed, line);
    return false;
}

/* For going through them in turn. */
static void prefetch_heads(const line_array *lines, size_t index)
{
    const size_t ahead = 8;
    if (index + 2 * ahead < lines->count)
        __builtin_prefetch(lines->items[index + 2 * ahead]);
    const struct allocation *head =
        index + ahead < lines->count ? line_head(lines->items[index + ahead]) : NULL;
    if (!head)
        return;
    __builtin_prefetch(&head->stake);
    __builtin_prefetch(&head->ticket.since_ms);
    __builtin_prefetch(&lines->items[index + ahead]->key.is_growth);
}

static void serve(struct scheduler *scheduler, struct board *board, enum tier tier)
{
    struct queue *queue = &board->queue;
    if (!board->lines[tier].count)
        return;
    ARRAY_EACH (line, &board->lines[tier]) {
        prefetch_heads(&board->lines[tier], (size_t)(line - board->lines[tier].items));
        if (line_head(*line))
            queue_add(queue, &board->accounts.all[(*line)->account],
                      stake_urgency(&line_head(*line)->stake), line_head(*line)->stake.arrival,
                      *line);
    }
    board->lines[tier].count = 0;
    queue_settle(queue);
    for (struct line *line; (line = queue_front(queue));) {
        struct ask ask = {0};
        if (line_head(line))
            ask_make(&ask, scheduler, line, shape_prospect(line->key.shape, board->accounts.group));
        if (ask.tier > tier)
            ARRAY_PUSH(&board->lines[ask.tier], line);
        if (ask.line && ask.tier <= tier && serve_line(&ask) && line_head(line))
            queue_renew_front(queue, stake_urgency(&line_head(line)->stake),
                              line_head(line)->stake.arrival);
        else
            queue_drop_front(queue);
    }
}

static void give_out_room(struct scheduler *scheduler)
{
    do {
        scheduler->round++;
        scheduler->has_new_heads = false;
        scheduler->failed.count = 0;
        sort_lines(scheduler);
        for (enum tier tier = 0; tier < TIER_COUNT; tier++) {
            BOARD_EACH (board, scheduler)
                serve(scheduler, board, tier);
        }
    } while (scheduler->has_new_heads);
    ARRAY_EACH (line, &scheduler->failed)
        (*line)->failed_in = scheduler->lap;
    scheduler->lap += !scheduler->is_unfinished;
}

static void plan_next(struct scheduler *scheduler, bool has_changed)
{
    int64_t now_ms = scheduler->now_ms;
    int64_t step_ms = scheduler->governance->half_life_ms / HISTORY_STEPS;
    step_ms = step_ms > SCHEDULER_TICK_MS ? step_ms : SCHEDULER_TICK_MS;
    bool any_waits = scheduler->lines.all.count;
    if (scheduler->is_unfinished)
        scheduler_wake(scheduler, now_ms + UNFINISHED_MS);
    if (any_waits && has_changed)
        scheduler_wake(scheduler, now_ms + SCHEDULER_TICK_MS);
    if (any_waits)
        scheduler_wake(scheduler, scheduler->fleet.eases_at_ms);
    scheduler_wake(scheduler, scheduler->next_deadline_ms);
    scheduler_wake(scheduler, scheduler->next_idle_ms);
    scheduler_wake(scheduler, scheduler->next_review_ms);
    if (any_waits && scheduler->governance->half_life_ms &&
        now_ms + step_ms < scheduler->drifts_at_ms)
        scheduler->drifts_at_ms = now_ms + step_ms;
}

void scheduler_cycle(struct scheduler *scheduler, int64_t now_ms)
{
    scheduler_advance(scheduler, now_ms);
    scheduler->cycle++;
    scheduler->patience = scheduler->fresh_patience = PATIENCE;
    scheduler->leisure = LEISURE;
    scheduler->is_unfinished = false;
    scheduler->wakes_at_ms = scheduler->fleet.eases_at_ms = INT64_MAX;
    scheduler_read_hosts(scheduler);
    if (scheduler->is_unsorted)
        scheduler_sort_boards(scheduler);
    scheduler_give_up_late(scheduler, now_ms - 1);
    after_settle(scheduler);
    size_t effect_count = scheduler->effects.count;
    holds_review(scheduler);
    divide(scheduler);
    BOARD_EACH (board, scheduler) {
        if (!scheduler->is_settling && !pool_is_blind(board->pool))
            evict_excess(scheduler, board);
    }
    holds_move_to_idle(scheduler);
    give_out_room(scheduler);
    holds_start(scheduler);
    if (scheduler->fleet.may_repartition)
        repartition_plan(scheduler);
    scheduler->round++;
    scheduler_give_up_late(scheduler, now_ms);
    if (after_settle(scheduler))
        scheduler_wake(scheduler, now_ms + 1);
    lines_tidy(&scheduler->lines);
    scheduler->round++; /* what was kept for the last may point at lines that have gone */
    plan_next(scheduler, scheduler->effects.count > effect_count);
}
