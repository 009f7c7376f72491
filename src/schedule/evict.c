/* Victims are chosen a member at a time. Each lot is tried by itself, to see what one more member
 * there would cost, and the cheapest lot is then cleared. The lots to try come from where the
 * victims are likeliest to be, so a search seldom sees more than a few; see schedule/trail.h.
 *
 * Caps are then met, and last every victim is spared that the rest make needless. */
#include "schedule/evict.h"

#include <math.h>

#include "schedule/reservation.h"
#include "schedule/trail.h"
#include "schedule/turn.h"

struct candidate {
    const struct member *member;
    struct heap_item cost;
    uint32_t turn; /* of its GPU; see take_from_device() */
};

struct hunt {
    struct ask *ask;
    struct claim claim;
    struct purge purge;
    struct heap options; /* lots, by the cost of one more member there */
    ARRAY(struct candidate) candidates;
    uint64_t serial; /* marks the lots that have been tried */
    struct trail trail;
    const struct lot *lot; /* the one being cleared... */
    int64_t wanted;        /* ...and for how many */
    int64_t work;
};

struct verdict evict_judge(const struct ask *ask, const struct claim *claim,
                           const struct victim *victim, unsigned lacks, unsigned relieves)
{
    const struct allocation *allocation = victim->allocation;
    const struct stake *stake = &allocation->stake;
    struct verdict verdict = rights_judge(claim, stake, &victim->freed, lacks, relieves);
    if (verdict.ruling == RULING_TOO_YOUNG)
        scheduler_wake(ask->scheduler, stake->since_ms + stake->account->terms.min_runtime_ms);
    if (verdict_allows(verdict) && stake->since_ms != INT64_MAX &&
        claim->now_ms + allocation->grace_ms > ask->allocation->ticket.deadline_ms)
        verdict.ruling = RULING_TOO_SLOW;
    return verdict;
}

static bool may_take(const struct hunt *hunt, struct victim *victim, unsigned lacks,
                     unsigned relieves)
{
    if (!relieves)
        return false;
    victim->lacks = lacks;
    victim->verdict = evict_judge(hunt->ask, &hunt->claim, victim, lacks, relieves);
    return verdict_allows(victim->verdict);
}

/* By rank, then priority; then the work that is lost; and last the latest to come. */
static struct heap_item cost_of(const struct hunt *hunt, const struct victim *victim)
{
    const struct stake *stake = &victim->allocation->stake;
    double rank = victim->only ? (double)victim->only->rank : 0;
    return (struct heap_item){
        {0x1p32 * rights_rank(victim->verdict.ruling) + (double)stake->priority,
         victim_loss(victim, hunt->claim.now_ms), -(double)stake->arrival - rank * 0x1p-18}};
}

static int compare_costs(const void *first, const void *second)
{
    const struct heap_item *a = &((const struct candidate *)first)->cost;
    const struct heap_item *b = &((const struct candidate *)second)->cost;
    return heap_goes_before(b, a) - heap_goes_before(a, b);
}

static int compare_sizes(const void *first, const void *second)
{
    const struct assets *a = &((const struct candidate *)first)->member->grant.amount;
    const struct assets *b = &((const struct candidate *)second)->member->grant.amount;
    ASSET_EACH (asset) {
        if (a->of[asset] != b->of[asset])
            return a->of[asset] > b->of[asset] ? -1 : 1;
    }
    return compare_costs(first, second);
}

static int compare_turns(const void *first, const void *second)
{
    const struct candidate *a = first, *b = second;
    return a->turn != b->turn ? (a->turn > b->turn) - (a->turn < b->turn) : compare_costs(a, b);
}

static unsigned lacks_of(const struct hunt *hunt)
{
    struct room room;
    place_room(&hunt->ask->search, hunt->lot, &room);
    return room_lacks(&room, hunt->ask->search.demand, hunt->wanted);
}

/* Lists the lot's members that may be taken. False as soon as the others leave too little. */
static bool list_candidates(struct hunt *hunt, unsigned lacks)
{
    struct assets slack = hunt->lot->capacity;
    assets_add(&slack, &hunt->ask->prospect->each, -hunt->wanted);
    hunt->candidates.count = 0;
    ARRAY_EACH (grant, &hunt->lot->grants) {
        const struct member *member = member_of(*grant);
        unsigned relieves = lacks & assets_present(&(*grant)->amount);
        hunt->work++;
        if (!member->is_in[TENSE_PLANNED] || !relieves)
            continue;
        struct victim victim = victim_for(member);
        if (!member->is_stuck && may_take(hunt, &victim, lacks, relieves)) {
            ARRAY_PUSH(&hunt->candidates, (struct candidate){member, cost_of(hunt, &victim)});
            continue;
        }
        /* What may not be taken for its devices may still be taken for its CPUs. */
        if (!member->is_stuck && relieves != ASSET_BIT(ASSET_GPU) &&
            may_take(hunt, &victim, lacks, relieves & ~ASSET_BIT(ASSET_GPU)))
            ARRAY_PUSH(&hunt->candidates, (struct candidate){member, cost_of(hunt, &victim)});
        else
            assets_add(&slack, &(*grant)->amount, -1);
        ASSET_EACH (asset) {
            if (slack.of[asset] < 0 && lacks & ASSET_BIT(asset))
                return false;
        }
    }
    return hunt->candidates.count;
}

static bool lot_suffices(void *context)
{
    const struct hunt *hunt = context;
    return hunt->lot->count >= hunt->wanted;
}

static bool take_in_order(struct hunt *hunt, unsigned lacks,
                          int (*compare)(const void *, const void *))
{
    size_t first = hunt->purge.victims.count;
    unsigned still = lacks;
    qsort(hunt->candidates.items, hunt->candidates.count, sizeof(struct candidate), compare);
    for (size_t i = 0; i < hunt->candidates.count && still; i++) {
        const struct member *member = hunt->candidates.items[i].member;
        if (!member->is_in[TENSE_PLANNED])
            continue;
        struct victim victim = victim_for(member);
        if (!may_take(hunt, &victim, lacks, still & assets_present(&member->grant.amount)))
            continue;
        purge_take(&hunt->purge, victim);
        hunt->work += 4 * (int64_t)hunt->purge.victims.items[hunt->purge.victims.count - 1].count;
        still = lot_suffices(hunt) ? 0 : lacks_of(hunt);
    }
    if (still)
        purge_truncate(&hunt->purge, first);
    else if (hunt->purge.victims.count > first + 1)
        purge_trim(&hunt->purge, first, lot_suffices, hunt);
    return !still;
}

static struct heap_item cost_since(const struct hunt *hunt, size_t first)
{
    struct heap_item sum = {{-INFINITY}};
    for (size_t i = first; i < hunt->purge.victims.count; i++) {
        struct heap_item one = cost_of(hunt, &hunt->purge.victims.items[i]);
        if (!hunt->purge.victims.items[i].is_spared)
            sum = (struct heap_item){
                {fmax(sum.keys[0], one.keys[0]), sum.keys[1] + one.keys[1], one.keys[2]}};
    }
    return sum;
}

/* Empties one GPU after another, from that one on and round to the one before it. */
static bool take_from_device(struct hunt *hunt, unsigned lacks, uint32_t index)
{
    ARRAY_EACH (candidate, &hunt->candidates) {
        const struct grant *grant = &candidate->member->grant;
        candidate->turn = grant->gpus.count
                              ? (grant->gpus.items[0].index - index) % FLEET_MAX_GPU_INDEX
                              : FLEET_MAX_GPU_INDEX;
    }
    return take_in_order(hunt, lacks, compare_turns);
}

/* Parts of GPUs make room only if they are parts of the same one. */
static bool take_by_device(struct hunt *hunt, unsigned lacks)
{
    bool any_shares = false;
    ARRAY_EACH (candidate, &hunt->candidates)
        any_shares |= candidate->member->grant.amount.of[ASSET_GPU] % 1000 != 0;
    if (!any_shares || !(lacks & ASSET_BIT(ASSET_GPU)))
        return false;
    size_t first = hunt->purge.victims.count;
    struct heap_item least = {{INFINITY}};
    uint32_t best = 0;
    for (uint32_t index = hunt->lot->first_gpu; index < hunt->lot->end_gpu; index++) {
        if (!take_from_device(hunt, lacks, index))
            continue;
        struct heap_item cost = cost_since(hunt, first);
        purge_truncate(&hunt->purge, first);
        if (heap_goes_before(&cost, &least)) {
            least = cost;
            best = index;
        }
    }
    return least.keys[0] < INFINITY && take_from_device(hunt, lacks, best);
}

/* Takes victims for one more member on the lot, and gives their cost. Cheap ones can use up what a
 * consumer may lose without making room, so if they fail other orders are tried. */
static bool clear_lot(struct hunt *hunt, struct lot *lot, struct heap_item *cost)
{
    size_t first = hunt->purge.victims.count;
    purge_count(&hunt->purge, lot);
    hunt->lot = lot;
    hunt->wanted = lot->count + 1;
    unsigned lacks = lacks_of(hunt);
    if (!list_candidates(hunt, lacks) ||
        !(take_in_order(hunt, lacks, compare_costs) ||
          (hunt->candidates.count > 1 &&
           (take_by_device(hunt, lacks) || take_in_order(hunt, lacks, compare_sizes)))))
        return false;
    *cost = cost_since(hunt, first);
    cost->value = lot;
    return true;
}

static void offer_lot(struct hunt *hunt, struct lot *lot)
{
    size_t first = hunt->purge.victims.count;
    struct heap_item cost;
    if (clear_lot(hunt, lot, &cost))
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
    if (!member->is_in[TENSE_PLANNED] || lot->found_in == hunt->serial)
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
    if (!lacks || (lacks & -lacks & held && may_take(hunt, &victim, lacks, lacks & held)))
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
        may = may || may_take(hunt, &victim, ASSET_BIT(asset), assets & ASSET_BIT(asset));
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

/* Tries the next lots of the trail's stage. False if it has no more. */
static bool draw(struct hunt *hunt)
{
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
    if (!clear_lot(hunt, stated.value, &cost))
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
    hunt->options.all.count = 0;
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
        if (!may_take(hunt, &victim, lacks, lacks & assets_present(&victim.freed)) ||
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
    if (!is_capped && clear_hosts(hunt) && meet_caps(hunt))
        return true;
    purge_truncate(&hunt->purge, 0);
    return lay_groundwork(hunt) && clear_hosts(hunt) && meet_caps(hunt);
}

bool evict_is_conceivable(const struct ask *ask)
{
    const struct tenant *tenant = board_tenant(ask->board, ask->stake.account);
    return ask->allocation->ticket.deadline_ms > ask->scheduler->now_ms &&
           (rights_has_footing(ask->stake.account, &ask->stake.size) ||
            tenant_lowest_priority(tenant) < ask->stake.priority ||
            (newest_may_overtake(&tenant->newest, &ask->stake) &&
             rights_is_in_scale(ask->stake.account, &ask->stake.size)));
}

bool evict_for(struct ask *ask)
{
    struct scheduler *scheduler = ask->scheduler;
    if (!reservation_lets_in(ask))
        return false;
    struct hunt hunt = {ask, {&ask->board->accounts, ask->stake, scheduler->now_ms}};
    struct offer offer = {0};
    claim_review(&hunt.claim);
    ask_find(ask, HORIZON_SOON, &offer.lots);
    purge_init(&hunt.purge, scheduler, &ask->search);
    ARRAY_EACH (lot, &offer.lots)
        purge_count(&hunt.purge, *lot);
    int64_t *patience = ask->line->failed_in ? &scheduler->patience : &scheduler->fresh_patience;
    int64_t leisure = scheduler->leisure;
    bool found = find_victims(&hunt);
    if (found) {
        purge_trim(&hunt.purge, 0, all_suffices, &hunt);
        offer.lots.count = 0;
        /* What a reservation leaves to others depends on what their consumers use. */
        ARRAY_EACH (lot, &hunt.purge.lots) {
            if (!list_is_empty(&(*lot)->earmarks))
                purge_count(&hunt.purge, *lot);
            if ((*lot)->count)
                ARRAY_PUSH(&offer.lots, *lot);
        }
        found = hunt.purge.room >= ask->search.demand->members && ask_choose(ask, &offer) &&
                (!hunt.purge.victims.count || turn_take(ask, &hunt.purge));
    }
    if (found) {
        int64_t work = hunt.work - (leisure - scheduler->leisure);
        *patience -= ask->tier != TIER_OWNED && work > 0 ? work : 0;
        purge_carry_out(&hunt.purge, ask->allocation);
        ask_accept(ask, &offer);
    } else {
        purge_truncate(&hunt.purge, 0);
        *patience -= hunt.work;
    }
    offer_free(&offer, ask->search.demand->members);
    purge_free(&hunt.purge);
    claim_free(&hunt.claim);
    heap_free(&hunt.options);
    lineup_free(&hunt.trail.lineup);
    ARRAY_FREE(&hunt.candidates);
    return found;
}
