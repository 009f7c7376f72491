#include "schedule/trail.h"

enum {
    STAGE_OWN = ASSET_COUNT, /* those before it are the assets' */
    STAGE_ENTITLED,
};

void trail_begin(struct trail *trail, struct board *board, const struct claim *claim)
{
    *trail = (struct trail){board, claim, -1, .lineup = trail->lineup};
}

static bool is_above(const struct account *account, enum asset asset)
{
    return rights_above(account) & ASSET_BIT(asset);
}

static bool has_footing(const struct claim *claim, const struct account *side, enum asset asset)
{
    unsigned wanted = ASSET_BIT(asset) | ASSET_BIT(ASSET_CPU);
    return (claim->footings.items[side->depth].within & wanted) == wanted;
}

static void add_above(struct trail *trail, const struct account *account, enum asset asset,
                      int64_t *work)
{
    ++*work;
    if (!is_above(account, asset))
        return;
    lineup_add(&trail->lineup, board_tenant(trail->board, account));
    for (size_t i = 0; i < account->child_count; i++)
        add_above(trail, account->children[i], asset, work);
}

static bool has_sibling_above(const struct account *account, enum asset asset, int64_t *work)
{
    const struct account *parent = account->parent;
    for (size_t i = 0; i < parent->child_count; i++, ++*work) {
        if (parent->children[i] != account && is_above(parent->children[i], asset))
            return true;
    }
    return false;
}

/* With a claim on the whole group there are too many suspects to line up for each search. */
static void begin_suspects(struct trail *trail, enum asset asset, int64_t *work)
{
    const struct account *top = trail->claim->stake.account;
    while (top->depth > 1)
        top = top->parent;
    trail->is_shared = has_footing(trail->claim, top, asset) && has_sibling_above(top, asset, work);
    for (const struct account *side = trail->claim->stake.account; !trail->is_shared && side != top;
         side = side->parent) {
        for (size_t i = 0; has_footing(trail->claim, side, asset) && i < side->parent->child_count;
             i++) {
            if (side->parent->children[i] != side)
                add_above(trail, side->parent->children[i], asset, work);
        }
    }
}

static bool may_have_been_overtaken(const struct claim *claim, const struct newest *newest)
{
    return claim->is_in_scale && newest_may_overtake(newest, &claim->stake);
}

static void add_entitled(struct trail *trail, const struct account *account, bool as_owner,
                         int64_t *work)
{
    const struct tenant *tenant = board_tenant(trail->board, account);
    ++*work;
    if (as_owner || may_have_been_overtaken(trail->claim, &tenant->newest))
        lineup_add(&trail->lineup, tenant);
    for (size_t i = 0; i < account->child_count; i++)
        add_entitled(trail, account->children[i], as_owner, work);
}

static void begin_entitled(struct trail *trail, int64_t *work)
{
    const struct claim *claim = trail->claim;
    for (const struct account *side = claim->stake.account; side->parent; side = side->parent) {
        struct footing footing = claim->footings.items[side->depth];
        if (!has_footing(claim, side, ASSET_CPU) ||
            !(footing.owned || may_have_been_overtaken(claim, &trail->board->newest)))
            continue;
        for (size_t i = 0; i < side->parent->child_count; i++) {
            if (side->parent->children[i] != side)
                add_entitled(trail, side->parent->children[i], footing.owned, work);
        }
    }
}

/* While no lot has a GPU free, whoever is evicted for a request that needs one must hold one. */
static bool could_be_enough(const struct trail *trail, enum asset asset)
{
    const struct assets *need = &trail->claim->stake.size;
    const struct accounts *accounts = &trail->board->accounts;
    /* A lot is not open if its CPUs are all taken, though its GPUs be free. */
    bool any_is_free =
        trail->board->pool->open[1].count ||
        accounts->all[0].used[BOOK_PLANNED].of[ASSET_GPU] < accounts->capacity.of[ASSET_GPU];
    return need->of[asset] && (asset == ASSET_GPU || !need->of[ASSET_GPU] || any_is_free);
}

bool trail_advance(struct trail *trail, int64_t *work)
{
    if (trail->stage == STAGE_ENTITLED)
        return false;
    lineup_clear(&trail->lineup);
    trail->is_shared = trail->skips = false;
    trail->position = 0;
    if (++trail->stage == STAGE_ENTITLED)
        begin_entitled(trail, work);
    else if (trail->stage == STAGE_OWN)
        lineup_add(&trail->lineup, board_tenant(trail->board, trail->claim->stake.account));
    else if (could_be_enough(trail, (enum asset)trail->stage))
        begin_suspects(trail, (enum asset)trail->stage, work);
    return true;
}

struct allocation *trail_next(struct trail *trail, bool prunes)
{
    if (trail->is_shared)
        return suspects_next(trail->board, (enum asset)trail->stage, &trail->position, prunes);
    bool skips = trail->skips;
    trail->skips = false;
    return lineup_next(&trail->lineup, skips);
}

void trail_note(struct trail *trail, const struct allocation *allocation, enum ruling ruling)
{
    trail->skips = trail_ends_rung(trail->claim, allocation, ruling) ||
                   (trail->stage == STAGE_ENTITLED && !claim_is_owners(trail->claim) &&
                    allocation->stake.since_ms < trail->claim->stake.since_ms);
}

bool trail_ends_rung(const struct claim *claim, const struct allocation *allocation,
                     enum ruling ruling)
{
    const struct stake *stake = &allocation->stake;
    bool may_have_overtaken =
        stake->priority == claim->stake.priority && stake->since_ms >= claim->stake.since_ms &&
        may_have_been_overtaken(claim, &board_tenant(allocation->board, stake->account)->newest);
    return ruling == RULING_UNENTITLED || (ruling == RULING_PEER && !may_have_overtaken);
}
