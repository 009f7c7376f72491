/* Clears room in one lot, with the cheapest victims there that the rules allow. */
#include <math.h>

#include "schedule/hunt.h"

static struct verdict in_time(const struct ask *ask, const struct claim *claim,
                              const struct allocation *allocation, struct verdict verdict)
{
    const struct stake *stake = &allocation->stake;
    if (verdict.ruling == RULING_TOO_YOUNG)
        scheduler_wake(ask->scheduler, stake->since_ms + stake->account->terms.min_runtime_ms);
    if (verdict_allows(verdict) && stake->since_ms != INT64_MAX &&
        claim->now_ms + allocation->grace_ms > ask->allocation->ticket.deadline_ms)
        verdict.ruling = RULING_TOO_SLOW;
    return verdict;
}

struct verdict evict_judge(const struct ask *ask, const struct claim *claim,
                           const struct victim *victim, unsigned lacks, unsigned relieves)
{
    const struct allocation *allocation = victim->allocation;
    return in_time(ask, claim, allocation,
                   rights_judge(claim, &allocation->stake, &victim->freed, lacks, relieves));
}

bool hunt_may_take(const struct hunt *hunt, struct victim *victim, unsigned lacks,
                   unsigned relieves)
{
    const struct allocation *allocation = victim->allocation;
    if (!relieves || (hunt->only_moves && !allocation->is_movable))
        return false;
    victim->lacks = lacks;
    victim->verdict = hunt->only_moves
                          ? in_time(hunt->ask, &hunt->claim, allocation,
                                    rights_judge_move(&hunt->claim, &allocation->stake))
                          : evict_judge(hunt->ask, &hunt->claim, victim, lacks, relieves);
    return verdict_allows(victim->verdict);
}

/* By rank, then priority; then the work that is lost; and last the latest to come. */
static struct heap_item cost_of(const struct hunt *hunt, const struct victim *victim)
{
    const struct stake *stake = &victim->allocation->stake;
    double rank = victim->only ? (double)victim->only->rank : 0;
    return (struct heap_item){
        {0x1p32 * rights_rank(victim->verdict.ruling) + (double)stake_worth(stake),
         victim_loss(victim, hunt->claim.now_ms), -(double)stake->arrival - rank * 0x1p-18}};
}

static struct prey prey_of(const struct hunt *hunt, const struct member *member,
                           const struct victim *victim)
{
    bool could_be = hunt->search.demand->needs || member->grant.machine->marked;
    return (struct prey){member, cost_of(hunt, victim),
                         .is_obstacle =
                             could_be && company_is_obstacle(&hunt->search, &member->grant)};
}

static int compare_costs(const void *first, const void *second)
{
    const struct heap_item *a = &((const struct prey *)first)->cost;
    const struct heap_item *b = &((const struct prey *)second)->cost;
    return heap_goes_before(b, a) - heap_goes_before(a, b);
}

static int compare_sizes(const void *first, const void *second)
{
    const struct assets *a = &((const struct prey *)first)->size;
    const struct assets *b = &((const struct prey *)second)->size;
    int by_obstacle =
        ((const struct prey *)second)->is_obstacle - ((const struct prey *)first)->is_obstacle;
    if (by_obstacle)
        return by_obstacle;
    ASSET_EACH (asset) {
        if (a->of[asset] != b->of[asset])
            return a->of[asset] > b->of[asset] ? -1 : 1;
    }
    return compare_costs(first, second);
}

static int compare_turns(const void *first, const void *second)
{
    const struct prey *a = first, *b = second;
    return a->turn != b->turn ? (a->turn > b->turn) - (a->turn < b->turn) : compare_costs(a, b);
}

static unsigned lacks_of(const struct hunt *hunt)
{
    struct room room;
    place_room(&hunt->search, hunt->lot, &room);
    return room_lacks(&room, hunt->search.demand, hunt->wanted);
}

/* In a large cluster none of them is cached, and waiting for each in turn would be most of a
 * search. */
static void prefetch_members(const struct lot *lot)
{
    ARRAY_EACH (grant, &lot->grants) {
        __builtin_prefetch(*grant);
        __builtin_prefetch(&member_of(*grant)->allocation);
    }
    ARRAY_EACH (grant, &lot->grants) {
        __builtin_prefetch(member_of(*grant)->allocation);
        __builtin_prefetch(&member_of(*grant)->allocation->least);
    }
}

/* Whether the request must be beside that work, since no other on its host would do. */
static bool is_last_partner(const struct hunt *hunt, const struct member *member)
{
    if (!company_is_partner(&hunt->search, &member->grant))
        return false;
    GRANT_EACH (other, member->grant.machine) {
        if (other->is_in[TENSE_PLANNED] && member_of(other)->allocation != member->allocation &&
            company_is_partner(&hunt->search, other))
            return false;
    }
    return true;
}

/* Lists the lot's members that may be taken. False as soon as the others leave too little. */
static bool list_candidates(struct hunt *hunt, unsigned lacks)
{
    struct assets slack = hunt->lot->capacity;
    assets_add(&slack, &hunt->each, -hunt->wanted);
    hunt->candidates.count = 0;
    prefetch_members(hunt->lot);
    ARRAY_EACH (grant, &hunt->lot->grants) {
        const struct member *member = member_of(*grant);
        unsigned relieves = lacks & assets_present(&(*grant)->amount);
        hunt->work++;
        if (!member->grant.is_in[TENSE_PLANNED] || !relieves)
            continue;
        struct victim victim = victim_for(member);
        bool stays = member->is_stuck || is_last_partner(hunt, member);
        if (!stays && hunt_may_take(hunt, &victim, lacks, relieves)) {
            ARRAY_PUSH(&hunt->candidates, prey_of(hunt, member, &victim));
            continue;
        }
        /* What may not be taken for its devices may still be taken for its CPUs. */
        if (!stays && relieves != ASSET_BIT(ASSET_GPU) &&
            hunt_may_take(hunt, &victim, lacks, relieves & ~ASSET_BIT(ASSET_GPU)))
            ARRAY_PUSH(&hunt->candidates, prey_of(hunt, member, &victim));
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
    qsort(hunt->candidates.items, hunt->candidates.count, sizeof(struct prey), compare);
    for (size_t i = 0; i < hunt->candidates.count && still; i++) {
        const struct member *member = hunt->candidates.items[i].member;
        if (!member->grant.is_in[TENSE_PLANNED] || is_last_partner(hunt, member))
            continue;
        struct victim victim = victim_for(member);
        if (!hunt_may_take(hunt, &victim, lacks | still,
                           still & assets_present(&member->grant.amount)))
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

static bool take_largest_first(struct hunt *hunt, unsigned lacks)
{
    ARRAY_EACH (prey, &hunt->candidates) {
        const struct allocation *allocation = prey->member->allocation;
        prey->size = prey->member->grant.amount;
        if (allocation->planned_count == 1 || allocation_can_shed(allocation, prey->member))
            continue;
        ARRAY_EACH (fellow, &hunt->candidates) {
            if (fellow != prey && fellow->member->allocation == allocation)
                assets_add(&prey->size, &fellow->member->grant.amount, 1);
        }
    }
    return take_in_order(hunt, lacks, compare_sizes);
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

/* Cheap victims can use up what a consumer may lose without making room, so if they fail other
 * orders are tried. */
bool hunt_clear_lot(struct hunt *hunt, struct lot *lot, struct heap_item *cost)
{
    size_t first = hunt->purge.victims.count;
    purge_count(&hunt->purge, lot);
    hunt->lot = lot;
    hunt->wanted = lot->count + 1;
    unsigned lacks = lacks_of(hunt);
    if (!list_candidates(hunt, lacks) ||
        !(take_in_order(hunt, lacks, compare_costs) ||
          (hunt->candidates.count > 1 &&
           (take_by_device(hunt, lacks) || take_largest_first(hunt, lacks)))))
        return false;
    *cost = cost_since(hunt, first);
    cost->value = lot;
    return true;
}
