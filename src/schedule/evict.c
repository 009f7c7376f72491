/* Victims are chosen a member at a time. Each lot is tried by itself, to see what one more member
 * there would cost, and the cheapest lot is then cleared. The lots to try come from where the
 * victims are likeliest to be, so a search seldom sees more than a few; see schedule/trail.h.
 *
 * Caps are then met, and last every victim is spared that the rest make needless. */
#include "schedule/hunt.h"
#include "schedule/reservation.h"
#include "schedule/turn.h"

enum {
    LONG_HUNT = 256 /* in members and lots looked at */
};

static void offer_lot(struct hunt *hunt, struct lot *lot)
{
    size_t first = hunt->purge.victims.count;
    struct heap_item cost;
    if (hunt_clear_lot(hunt, lot, &cost))
        heap_push(&hunt->options, cost);
    purge_truncate(&hunt->purge, first);
}

static void try_lot(struct hunt *hunt, struct lot *lot)
{
    hunt->work++;
    if (lot->found_in == hunt->serial)
        return;
    lot->found_in = hunt->serial;
    if (place_could_use(&hunt->ask->search, lot))
        offer_lot(hunt, lot);
}

static void try_member(struct hunt *hunt, const struct member *member)
{
    struct lot *lot = member->grant.lot;
    if (!member->grant.is_in[TENSE_PLANNED] || lot->found_in == hunt->serial)
        return;
    unsigned lacks = 0;
    ASSET_EACH (asset) {
        int64_t left = lot->capacity.of[asset] - lot->used[TENSE_PLANNED].of[asset];
        lacks |= (unsigned)(left < hunt->ask->prospect->each.of[asset]) << asset;
    }
    struct victim victim = victim_for(member);
    lacks &= assets_present(&hunt->claim.stake.size);
    /* The totals may show no lack, where fractions or earmarks make one. If they do, somebody must
     * give up the first thing that is lacking, and it is for that one that the lot is tried. */
    unsigned held = assets_present(&member->grant.amount);
    if (!lacks || (lacks & -lacks & held && hunt_may_take(hunt, &victim, lacks, lacks & held)))
        try_lot(hunt, lot);
}

/* Tries its lots, if it could be taken for any reason. Returns the last ruling. */
static enum ruling try_allocation(struct hunt *hunt, const struct allocation *allocation)
{
    struct victim victim = victim_within(allocation);
    unsigned assets = assets_present(&hunt->claim.stake.size) & assets_present(&victim.freed);
    bool may = false;
    hunt->work++;
    ASSET_EACH (asset)
        may = may || hunt_may_take(hunt, &victim, ASSET_BIT(asset), assets & ASSET_BIT(asset));
    for (size_t i = 0; may && i < allocation->members.count; i++)
        try_member(hunt, allocation->members.items[i]);
    for (size_t i = 0; may && i < allocation->holds.count; i++)
        try_member(hunt, allocation->holds.items[i]);
    return victim.verdict.ruling;
}

/* A side that is at its entitlement of CPUs has footing only where enough of them are free. Those
 * lots are few, so they are tried directly, and the trail leaves such sides out. */
static void try_open_lots(struct hunt *hunt)
{
    bool any = false;
    ARRAY_EACH (footing, &hunt->claim.footings)
        any |= footing->within && !(footing->within & ASSET_BIT(ASSET_CPU));
    const lot_array *lots = &hunt->ask->board->pool->open[0];
    for (size_t i = 0; any && i < lots->count; i++) {
        struct lot *lot = lots->items[i];
        if (lot->capacity.of[ASSET_CPU] - lot->used[TENSE_PLANNED].of[ASSET_CPU] >=
            hunt->ask->prospect->each.of[ASSET_CPU])
            try_lot(hunt, lot);
    }
}

/* Whether every lot that the request could use has been tried. A request for a few particular hosts
 * would otherwise follow the trail through all the work of a fleet. Each call looks a step further.
 */
static bool has_tried_all(struct hunt *hunt)
{
    const lot_array *lots = &hunt->ask->board->pool->lots;
    if (hunt->work < LONG_HUNT)
        return false;
    if (hunt->ruled_out == lots->count)
        return true;
    const struct lot *lot = lots->items[hunt->ruled_out];
    hunt->ruled_out += lot->found_in == hunt->serial || !place_could_use(&hunt->ask->search, lot);
    return false;
}

/* Tries the next lots of the trail's stage. False if it has no more. */
static bool draw(struct hunt *hunt)
{
    if (has_tried_all(hunt))
        return false;
    const struct allocation *allocation = trail_next(&hunt->trail, !hunt->purge.victims.count);
    if (allocation && allocation->planned_count)
        trail_note(&hunt->trail, allocation, try_allocation(hunt, allocation));
    return allocation;
}

/* Draws until there are enough options, and for a while longer in case better ones follow. Returns
 * false if the stage has run out. */
static bool gather(struct hunt *hunt, int64_t missing)
{
    int64_t enough_at = INT64_MAX;
    while (hunt->work < enough_at) {
        if (!draw(hunt))
            return false;
        if (enough_at == INT64_MAX && (int64_t)hunt->options.all.count >= missing)
            enough_at = hunt->work + scheduler_take_leisure(hunt->ask->scheduler);
    }
    return true;
}

/* Clears the cheapest option, unless earlier victims have made it dearer than the next. */
static void take_best(struct hunt *hunt, int64_t members)
{
    size_t first = hunt->purge.victims.count;
    struct heap_item stated = heap_pop(&hunt->options), cost;
    if (!hunt_clear_lot(hunt, stated.value, &cost))
        return;
    const struct heap_item *next = heap_top(&hunt->options);
    if (next && heap_goes_before(&stated, &cost) && heap_goes_before(next, &cost)) {
        purge_truncate(&hunt->purge, first);
        heap_push(&hunt->options, cost);
    } else if (hunt->purge.room < members) {
        offer_lot(hunt, stated.value);
    }
}

static bool clear_hosts(struct hunt *hunt)
{
    int64_t members = hunt->ask->search.demand->members;
    hunt->serial = ++hunt->ask->scheduler->fleet.searches;
    hunt->options.all.count = hunt->ruled_out = 0;
    trail_begin(&hunt->trail, hunt->ask->board, &hunt->claim);
    if (hunt->purge.room < members)
        try_open_lots(hunt);
    for (bool has_more = false; hunt->purge.room < members;) {
        if (heap_top(&hunt->options))
            take_best(hunt, members);
        else if (has_more || trail_advance(&hunt->trail, &hunt->work))
            has_more = gather(hunt, members - hunt->purge.room);
        else
            return false;
    }
    return true;
}

/* By how much an account is over a cap, or with `is_groundwork` its entitlement, with the ask. */
static struct assets excess_at(const struct hunt *hunt, const struct account *account,
                               bool is_groundwork)
{
    const struct ask *ask = hunt->ask;
    struct assets excess = {0};
    if (!is_groundwork) {
        struct obstacle obstacle = ask_obstacle(ask, &ask->stake.size);
        return obstacle.account == account ? obstacle.excess : excess;
    }
    enum asset asset = assets_mainstay(&ask->stake.size);
    struct assets rise = ask->stake.size;
    for (const struct account *below = ask->stake.account; below != account; below = below->parent)
        account_climb(below, &rise);
    struct assets load = account_climb(account, &rise);
    if (rights_overshoot_at(account, &ask->stake.size, &load) & ASSET_BIT(asset))
        excess.of[asset] = load.of[asset];
    return excess;
}

/* Takes as much of the allocation as lowers the excess. Returns the last ruling. */
static enum ruling whittle(struct hunt *hunt, const struct allocation *allocation,
                           const struct account *top, bool is_groundwork, int rank,
                           struct assets *excess)
{
    struct victim victim = {0};
    while (allocation->planned_count && assets_present(excess)) {
        unsigned lacks = assets_present(excess);
        victim = victim_within(allocation);
        victim.is_groundwork = is_groundwork;
        hunt->work++;
        if (!hunt_may_take(hunt, &victim, lacks, lacks & assets_present(&victim.freed)) ||
            rights_rank(victim.verdict.ruling) > rank)
            break;
        purge_take(&hunt->purge, victim);
        struct assets after = excess_at(hunt, top, is_groundwork);
        if (memcmp(&after, excess, sizeof(after)) == 0) {
            purge_truncate(&hunt->purge, hunt->purge.victims.count - 1);
            break;
        }
        *excess = after;
    }
    return victim.verdict.ruling;
}

/* The part of a branch in which the claim could evict anything. */
static const struct account *reach_within(const struct claim *claim, const struct account *top)
{
    const struct account *reach = claim->stake.account;
    for (const struct account *side = reach; side != top; side = side->parent)
        reach = claim->footings.items[side->depth].within ? side->parent : reach;
    return reach;
}

/* Takes victims below an account, wherever they run, until it has no excess. */
static bool relieve(struct hunt *hunt, const struct account *top, bool is_groundwork)
{
    struct assets excess = excess_at(hunt, top, is_groundwork);
    struct lineup lineup = {0};
    size_t first = hunt->purge.victims.count;
    for (int rank = 0, highest = 0; rank <= highest && assets_present(&excess); rank++) {
        lineup_clear(&lineup);
        lineup_add_branch(&lineup, hunt->ask->board, reach_within(&hunt->claim, top));
        hunt->work += (int64_t)lineup.heap.all.count;
        const struct allocation *allocation;
        for (bool skips = false;
             assets_present(&excess) && (allocation = lineup_next(&lineup, skips));) {
            enum ruling ruling = whittle(hunt, allocation, top, is_groundwork, rank, &excess);
            skips = trail_ends_rung(&hunt->claim, allocation, ruling);
            if (ruling <= RULING_LAST_ALLOWED && rights_rank(ruling) > highest)
                highest = rights_rank(ruling);
        }
    }
    lineup_free(&lineup);
    if (assets_present(&excess))
        purge_truncate(&hunt->purge, first);
    return !assets_present(&excess);
}

static bool meet_caps(struct hunt *hunt)
{
    for (struct obstacle obstacle;
         (obstacle = ask_obstacle(hunt->ask, &hunt->ask->stake.size)).kind;) {
        if (!relieve(hunt, obstacle.account, false))
            return false;
    }
    return true;
}

/* A request whose branch has used its entitlement on work that it may evict, but elsewhere, can
 * first be rid of that. It then has footing against those who hold the hosts that it needs. */
static bool lay_groundwork(struct hunt *hunt)
{
    for (const struct account *account = hunt->claim.stake.account; account->parent;
         account = account->parent) {
        size_t first = hunt->purge.victims.count;
        if (relieve(hunt, account, true) && hunt->purge.victims.count > first)
            claim_review(&hunt->claim);
    }
    return hunt->purge.victims.count;
}

static bool keeps_footing(struct hunt *hunt)
{
    claim_review(&hunt->claim);
    ARRAY_EACH (victim, &hunt->purge.victims) {
        struct footing footing = hunt->claim.footings.items[victim->verdict.depth];
        if (!victim->is_spared && victim->verdict.depth &&
            (victim->lacks & ~footing.within || victim->verdict.owned & ~footing.owned))
            return false;
    }
    return true;
}

static bool all_suffices(void *context)
{
    struct hunt *hunt = context;
    const struct ask *ask = hunt->ask;
    if (hunt->choice.grants)
        return (hunt_keeps_choice(hunt) && ask_affords(ask, &hunt->choice)) ||
               hunt_choose_again(hunt);
    return hunt->purge.room >= ask->search.demand->members &&
           !ask_obstacle(ask, &ask->stake.size).kind &&
           (!hunt->purge.victims.items[0].is_groundwork || keeps_footing(hunt));
}

/* Caps are the cheaper to rule out, so they are tried alone first. */
static bool find_victims(struct hunt *hunt)
{
    struct obstacle obstacle = ask_obstacle(hunt->ask, &hunt->ask->stake.size);
    if (obstacle.book == BOOK_UNPREEMPTIBLE && obstacle.kind)
        return false;
    bool is_capped = obstacle.kind == OBSTACLE_CAP && !relieve(hunt, obstacle.account, false);
    purge_truncate(&hunt->purge, 0);
    if (!place_is_additive(hunt->search.fleet, hunt->search.demand))
        return !is_capped && hunt_rearrange(hunt) && meet_caps(hunt);
    if (!is_capped && clear_hosts(hunt) && meet_caps(hunt))
        return true;
    purge_truncate(&hunt->purge, 0);
    return lay_groundwork(hunt) && clear_hosts(hunt) && meet_caps(hunt);
}

static bool may_have_rights(const struct ask *ask)
{
    const struct tenant *tenant = board_tenant(ask->board, ask->stake.account);
    return rights_has_footing(ask->stake.account, &ask->stake.size) ||
           tenant_lowest_priority(tenant) < ask->stake.priority ||
           (newest_may_overtake(&tenant->newest, &ask->stake) &&
            rights_is_in_scale(ask->stake.account, &ask->stake.size));
}

/* What is moved comes back, so there must be enough for both. */
static bool may_move(const struct ask *ask)
{
    return ask->board->movable_count && !ask->line->key.is_growth &&
           !ask_obstacle(ask, &ask->stake.size).kind;
}

bool evict_is_conceivable(const struct ask *ask)
{
    return ask->allocation->ticket.deadline_ms > ask->scheduler->now_ms &&
           (may_have_rights(ask) || may_move(ask));
}

/* What a reservation leaves to others depends on what their consumers use, and isolation on other
 * lots, so the counts that the victims gave may no longer stand. */
static bool choose_in_cleared(struct hunt *hunt)
{
    if (hunt->choice.grants)
        return place_refill(&hunt->search, &hunt->choice);
    return place_choose(&hunt->search, &hunt->purge.lots, &hunt->choice);
}

static bool find_room(struct hunt *hunt)
{
    struct ask *ask = hunt->ask;
    lot_array lots = {0};
    if (!hunt->only_moves && place_is_additive(hunt->search.fleet, hunt->search.demand))
        ask_find(ask, HORIZON_SOON, &lots);
    ARRAY_EACH (lot, &lots)
        purge_count(&hunt->purge, *lot);
    ARRAY_FREE(&lots);
    if (!(hunt->only_moves ? hunt_rearrange(hunt) : find_victims(hunt)))
        return false;
    purge_trim(&hunt->purge, 0, all_suffices, hunt);
    return choose_in_cleared(hunt) && ask_affords(ask, &hunt->choice) &&
           (!hunt->purge.victims.count || turn_take(ask, &hunt->purge));
}

static bool hunt_for(struct ask *ask, bool only_moves)
{
    struct scheduler *scheduler = ask->scheduler;
    struct hunt hunt = {ask,
                        {&ask->board->accounts, ask->stake, scheduler->now_ms},
                        ask->search,
                        ask->prospect->each,
                        only_moves};
    int64_t *patience = ask->line->failed_in ? &scheduler->patience : &scheduler->fresh_patience;
    int64_t leisure = scheduler->leisure;
    claim_review(&hunt.claim);
    purge_init(&hunt.purge, scheduler, &hunt.search);
    bool found = find_room(&hunt);
    if (found) {
        int64_t work = hunt.work - (leisure - scheduler->leisure);
        *patience -= ask->tier != TIER_OWNED && work > 0 ? work : 0;
        purge_carry_out(&hunt.purge, ask->allocation, &hunt.choice);
        ask_accept(ask, &hunt.choice);
    } else {
        purge_truncate(&hunt.purge, 0);
        *patience -= hunt.work;
    }
    choice_free(&hunt.choice);
    purge_free(&hunt.purge);
    claim_free(&hunt.claim);
    heap_free(&hunt.options);
    lineup_free(&hunt.trail.lineup);
    ARRAY_FREE(&hunt.candidates);
    return found;
}

/* A move costs nobody any capacity, so it is tried first. */
bool evict_for(struct ask *ask)
{
    ask->search.horizon = HORIZON_SOON;
    return ask_has_quota(ask, NULL) && reservation_lets_in(ask) &&
           ((may_move(ask) && hunt_for(ask, true)) ||
            (may_have_rights(ask) && hunt_for(ask, false)));
}
