#include "schedule/board.h"

#include <assert.h>

void board_init(struct board *board, struct fleet *fleet, uint32_t group)
{
    *board = (struct board){.fleet = fleet, .pool = &fleet->pools[group]};
    accounts_init(&board->accounts, fleet->governance, group);
    queue_init(&board->queue, &board->accounts);
    board->tenants = memory_zeroed(board->accounts.count, sizeof(*board->tenants));
    for (size_t i = 0; i < board->accounts.count; i++)
        list_init(&board->tenants[i].rungs);
    list_init(&board->leaving);
    list_init(&board->quota_reservations);
}

void board_free(struct board *board)
{
    for (size_t i = 0; i < board->accounts.count; i++) {
        assert(list_is_empty(&board->tenants[i].rungs));
        ARRAY_FREE(&board->tenants[i].front);
    }
    for (enum tier tier = 0; tier < TIER_COUNT; tier++)
        ARRAY_FREE(&board->lines[tier]);
    ASSET_EACH (asset) {
        ARRAY_FREE(&board->suspects[asset].list);
        lineup_free(&board->suspects[asset].lineup);
    }
    free(board->tenants);
    queue_free(&board->queue);
    accounts_free(&board->accounts);
}

static struct rung *rung_at(const struct list *link)
{
    return CONTAINER_OF(link, struct rung, link);
}

static struct rung *find_or_add_rung(struct tenant *tenant, int64_t priority)
{
    struct list *at = tenant->rungs.next;
    while (at != &tenant->rungs && rung_at(at)->priority < priority)
        at = at->next;
    if (at != &tenant->rungs && rung_at(at)->priority == priority)
        return rung_at(at);
    struct rung *rung = MEMORY_NEW(struct rung);
    rung->priority = priority;
    list_init(&rung->allocations);
    list_append(at, &rung->link);
    return rung;
}

void board_add(struct board *board, struct allocation *allocation)
{
    assert(!allocation->board);
    allocation->board = board;
    allocation->stake.account = accounts_of(&board->accounts, allocation->consumer);
    allocation->rung = find_or_add_rung(board_tenant(board, allocation->stake.account),
                                        stake_worth(&allocation->stake));
    board->movable_count += allocation->is_movable;
    list_append(allocation->rung->allocations.next, &allocation->link);
}

void board_remove(struct allocation *allocation)
{
    if (!allocation->board)
        return;
    list_remove(&allocation->link);
    if (list_is_empty(&allocation->rung->allocations)) {
        list_remove(&allocation->rung->link);
        free(allocation->rung);
    }
    allocation->board->movable_count -= allocation->is_movable;
    allocation->rung = NULL;
    allocation->board = NULL;
    allocation->stake.account = NULL;
}

static void note(struct newest *newest, int64_t arrival, int64_t at_ms)
{
    newest->at_ms = at_ms > newest->at_ms ? at_ms : newest->at_ms;
    newest->arrival = arrival > newest->arrival ? arrival : newest->arrival;
}

void board_note_newest(struct allocation *allocation, int64_t now_ms)
{
    struct board *board = allocation->board;
    const struct stake *stake = &allocation->stake;
    note(&board->newest, stake->arrival, now_ms);
    note(&board_tenant(board, stake->account)->newest, stake->arrival, now_ms);
    list_remove(&allocation->link);
    list_append(allocation->rung->allocations.next, &allocation->link);
}

int64_t tenant_lowest_priority(const struct tenant *tenant)
{
    return list_is_empty(&tenant->rungs) ? INT64_MAX : rung_at(tenant->rungs.next)->priority;
}

static void line_up(struct lineup *lineup, const struct list *link)
{
    struct allocation *allocation = CONTAINER_OF(link, struct allocation, link);
    const struct stake *stake = &allocation->stake;
    heap_push(&lineup->heap, (struct heap_item){{(double)stake_worth(stake),
                                                 -(double)stake->since_ms, -(double)stake->arrival},
                                                allocation});
}

void lineup_add(struct lineup *lineup, const struct tenant *tenant)
{
    if (!list_is_empty(&tenant->rungs))
        line_up(lineup, rung_at(tenant->rungs.next)->allocations.next);
}

void lineup_add_branch(struct lineup *lineup, const struct board *board, const struct account *top)
{
    if (!assets_present(&top->used[BOOK_PLANNED]))
        return;
    lineup_add(lineup, board_tenant(board, top));
    for (size_t i = 0; i < top->child_count; i++)
        lineup_add_branch(lineup, board, top->children[i]);
}

struct allocation *lineup_next(struct lineup *lineup, bool skips)
{
    const struct allocation *last = lineup->last;
    if (last && !skips && last->link.next != &last->rung->allocations)
        line_up(lineup, last->link.next);
    else if (last &&
             last->rung->link.next != &board_tenant(last->board, last->stake.account)->rungs)
        line_up(lineup, rung_at(last->rung->link.next)->allocations.next);
    struct allocation *next = heap_top(&lineup->heap) ? heap_pop(&lineup->heap).value : NULL;
    lineup->last = next;
    if (next) {
        __builtin_prefetch(&next->link);
        __builtin_prefetch(&next->members);
    }
    return next;
}

void lineup_clear(struct lineup *lineup)
{
    lineup->heap.all.count = 0;
    lineup->last = NULL;
}

void lineup_free(struct lineup *lineup)
{
    heap_free(&lineup->heap);
}

static bool is_above(const struct account *account, enum asset asset)
{
    return account->used[BOOK_PLANNED].of[asset] > account->entitled.of[asset];
}

void suspects_forget(struct board *board)
{
    ASSET_EACH (asset)
        board->suspects[asset].list.count = 0;
}

static void list_suspects(struct board *board, enum asset asset)
{
    struct suspects *suspects = &board->suspects[asset];
    ARRAY_PUSH(&suspects->list, (struct suspect){0});
    lineup_clear(&suspects->lineup);
    for (size_t i = 0; i < board->accounts.count; i++) {
        if (is_above(&board->accounts.all[i], asset))
            lineup_add(&suspects->lineup, &board->tenants[i]);
    }
}

struct allocation *suspects_next(struct board *board, enum asset asset, size_t *position,
                                 bool prunes)
{
    struct suspects *suspects = &board->suspects[asset];
    if (!suspects->list.count)
        list_suspects(board, asset);
    for (;;) {
        if (!suspects->list.items[*position].next) {
            const struct allocation *last = suspects->lineup.last;
            struct allocation *next = lineup_next(
                &suspects->lineup, last && prunes && !is_above(last->stake.account, asset));
            if (!next)
                return NULL;
            suspects->list.items[*position].next = suspects->list.count;
            ARRAY_PUSH(&suspects->list, (struct suspect){next});
        }
        struct suspect *before = &suspects->list.items[*position];
        const struct suspect *suspect = &suspects->list.items[before->next];
        const struct stake *stake = &suspect->allocation->stake;
        bool is_live =
            stake->size.of[asset] && stake->is_preemptible && is_above(stake->account, asset);
        if (is_live || !prunes)
            *position = before->next;
        else
            before->next = suspect->next;
        if (is_live)
            return suspect->allocation;
    }
}
