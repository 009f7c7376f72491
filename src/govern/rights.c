#include "govern/rights.h"

enum {
    WHOLE = 1000 /* a device or a core */
};

/* CPUs and memory are given out for the average of a consumer's waiting requests, so one that needs
 * more than that may also count on what nobody wants. */
static int64_t allowed(const struct account *account, enum asset asset)
{
    return account->entitled.of[asset] + (asset == ASSET_GPU ? 0 : account->spare.of[asset]);
}

unsigned rights_overshoot_at(const struct account *account, const struct assets *need,
                             const struct assets *load)
{
    unsigned set = 0;
    ASSET_EACH (asset) {
        if (need->of[asset] && load->of[asset] > allowed(account, asset))
            set |= ASSET_BIT(asset);
    }
    return set;
}

unsigned rights_overshoot(const struct account *leaf, const struct assets *need)
{
    struct assets load = leaf->used[BOOK_PLANNED];
    assets_add(&load, need, 1);
    return rights_overshoot_at(leaf, need, &load);
}

/* An entitlement is less than what is owned only while hosts are silent. */
static unsigned owned_with(const struct account *account, const struct assets *need,
                           const struct assets *load)
{
    unsigned set = 0;
    ASSET_EACH (asset) {
        int64_t total = load->of[asset];
        if (need->of[asset] && total <= account->terms.own.of[asset] &&
            total <= account->entitled.of[asset])
            set |= ASSET_BIT(asset);
    }
    return set;
}

enum tier rights_tier(const struct account *leaf, const struct assets *need)
{
    unsigned mainstay = ASSET_BIT(assets_mainstay(need));
    unsigned overshoot = rights_overshoot(leaf, need);
    if (overshoot & mainstay)
        return TIER_BEYOND;
    struct assets rise = *need;
    for (const struct account *account = leaf; account->parent; account = account->parent) {
        struct assets load = account_climb(account, &rise);
        if (owned_with(account, need, &load) & mainstay)
            return TIER_OWNED;
    }
    return overshoot ? TIER_BEYOND : TIER_ENTITLED;
}

bool rights_is_in_scale(const struct account *leaf, const struct assets *need)
{
    enum asset mainstay = assets_mainstay(need);
    bool all = true;
    ASSET_EACH (asset)
        all &= need->of[asset] <= allowed(leaf, asset);
    return all || (need->of[mainstay] <= leaf->terms.own.of[mainstay] &&
                   need->of[mainstay] <= leaf->entitled.of[mainstay]);
}

void claim_review(struct claim *claim)
{
    const struct account *leaf = claim->stake.account;
    const struct assets *need = &claim->stake.size;
    unsigned owned = 0;
    claim->is_in_scale = rights_is_in_scale(leaf, need);
    ARRAY_RESERVE(&claim->footings, leaf->depth + 1);
    claim->footings.count = leaf->depth + 1;
    claim->footings.items[0] = (struct footing){0};
    struct assets rise = *need;
    for (const struct account *account = leaf; account->parent; account = account->parent) {
        struct assets load = account_climb(account, &rise);
        owned |= owned_with(account, need, &load);
        unsigned within = assets_present(need) & ~rights_overshoot_at(account, need, &load);
        if (!(within & ASSET_BIT(assets_mainstay(need))))
            within = 0;
        else if (owned & ASSET_BIT(assets_mainstay(need)))
            within = assets_present(need);
        claim->footings.items[account->depth] = (struct footing){within, owned};
    }
}

void claim_free(struct claim *claim)
{
    ARRAY_FREE(&claim->footings);
}

bool rights_has_footing(const struct account *leaf, const struct assets *need)
{
    enum asset asset = assets_mainstay(need);
    struct assets rise = *need;
    for (const struct account *account = leaf; account->parent; account = account->parent) {
        if (account_climb(account, &rise).of[asset] <= allowed(account, asset))
            return true;
    }
    return false;
}

bool claim_is_owners(const struct claim *claim)
{
    return claim->footings.items[1].owned;
}

/* The ancestor of `leaf` that is a side against `other`, which is a different leaf. */
static const struct account *side_of(const struct account *leaf, const struct account *other)
{
    while (leaf->depth > other->depth)
        leaf = leaf->parent;
    while (other->depth > leaf->depth)
        other = other->parent;
    while (leaf->parent != other->parent) {
        leaf = leaf->parent;
        other = other->parent;
    }
    return leaf;
}

/* The assets in which a leaf and each ancestor up to its side are above each mark. */
struct exposure {
    unsigned above_entitlement;
    unsigned above_own;
};

static struct exposure exposure_of(const struct account *leaf, const struct account *side,
                                   const struct assets *more)
{
    struct exposure exposure = {~0U, ~0U};
    struct assets rise = *more;
    for (const struct account *account = leaf; account != side->parent; account = account->parent) {
        struct assets load = account_climb(account, &rise);
        exposure.above_entitlement &= rights_above(account);
        ASSET_EACH (asset) {
            if (load.of[asset] <= account->terms.own.of[asset])
                exposure.above_own &= ~ASSET_BIT(asset);
        }
    }
    return exposure;
}

static bool is_smaller_and_later(const struct accounts *accounts, const struct stake *work,
                                 const struct stake *waiting)
{
    return work->arrival > waiting->arrival && work->is_interactive <= waiting->is_interactive &&
           work->since_ms >= waiting->since_ms &&
           assets_dominant_share(&work->size, &accounts->nominal) <
               assets_dominant_share(&waiting->size, &accounts->nominal);
}

/* Memory has no natural whole, so it is what goes with a device or a core, or else the need. */
static int64_t whole_of(const struct claim *claim, enum asset asset)
{
    if (asset != ASSET_MEM)
        return WHOLE;
    const struct assets *nominal = &claim->accounts->nominal;
    int64_t count = nominal->of[assets_mainstay(nominal)] / WHOLE;
    int64_t each = count ? nominal->of[ASSET_MEM] / count : 0;
    return each > claim->stake.size.of[ASSET_MEM] ? each : claim->stake.size.of[ASSET_MEM];
}

static bool is_young(const struct claim *claim, const struct stake *victim)
{
    return victim->since_ms != INT64_MAX &&
           claim->now_ms - victim->since_ms < victim->account->terms.min_runtime_ms &&
           victim->account->terms.min_runtime_ms;
}

static enum ruling judge_shares(const struct claim *claim, const struct stake *victim,
                                const struct account *side, const struct assets *freed,
                                unsigned above)
{
    ASSET_EACH (asset) {
        int64_t shortfall =
            side->entitled.of[asset] - (account_load(side, asset) - freed->of[asset]);
        if (above & ASSET_BIT(asset) && shortfall < whole_of(claim, asset))
            return is_young(claim, victim) ? RULING_TOO_YOUNG : RULING_SHARE;
    }
    return RULING_TOO_LARGE;
}

/* For a request that is short only of what goes with the devices or CPUs that it owns. */
static bool may_take_companions(const struct claim *claim, const struct stake *victim,
                                struct exposure exposure, unsigned judged)
{
    enum asset theirs = assets_mainstay(&victim->size);
    bool is_borrowed = exposure.above_own & ASSET_BIT(theirs);
    if (assets_mainstay(&claim->stake.size) == ASSET_GPU)
        return theirs != ASSET_GPU || is_borrowed;
    return is_borrowed && (exposure.above_own & judged);
}

static enum ruling judge_stranger(const struct claim *claim, const struct stake *victim,
                                  const struct account *side, const struct assets *freed,
                                  unsigned lacks, unsigned relieves)
{
    struct footing footing = claim->footings.items[side->depth];
    if (lacks & ~footing.within)
        return RULING_UNENTITLED;
    unsigned judged = relieves & ASSET_BIT(ASSET_GPU) ? ASSET_BIT(ASSET_GPU) : relieves;
    unsigned ours = ASSET_BIT(assets_mainstay(&claim->stake.size));
    unsigned theirs = ASSET_BIT(assets_mainstay(&victim->size));
    struct exposure exposure = exposure_of(victim->account, side, &(struct assets){0});
    bool owns_lack = !(lacks & ~footing.owned);
    bool by_own = owns_lack || footing.owned & ours;
    bool as_companion = footing.owned & ours && !(judged & ours);
    /* An owner of devices never loses its companions. One of CPUs does only to an owner of devices,
     * or of all that is lacking. */
    if (!(exposure.above_own & theirs) &&
        (theirs == ASSET_BIT(ASSET_GPU) || !(owns_lack || (as_companion && ours != theirs))))
        judged &= theirs;
    if (!judged)
        return RULING_OWNER;
    enum ruling ruling = RULING_ENTITLED;
    if (exposure.above_entitlement & judged) {
        if (by_own)
            return RULING_OWN;
        if (side_of(claim->stake.account, side)->terms.priority > side->terms.priority)
            return RULING_PRIORITY;
        ruling = judge_shares(claim, victim, side, freed, exposure.above_entitlement & judged);
        if (ruling == RULING_SHARE)
            return ruling;
    }
    if (as_companion && may_take_companions(claim, victim, exposure, judged))
        return RULING_COMPANION;
    if (!(exposure.above_own & judged))
        return ruling;
    if (by_own)
        return RULING_IN_THE_WAY;
    if (claim->is_in_scale && is_smaller_and_later(claim->accounts, victim, &claim->stake))
        return is_young(claim, victim) ? RULING_TOO_YOUNG : RULING_RESERVATION;
    return ruling;
}

struct verdict rights_judge(const struct claim *claim, const struct stake *victim,
                            const struct assets *freed, unsigned lacks, unsigned relieves)
{
    const struct stake *stake = &claim->stake;
    if (!victim->is_preemptible)
        return (struct verdict){RULING_UNPREEMPTIBLE};
    if (victim->account != stake->account) {
        const struct account *side = side_of(victim->account, stake->account);
        enum ruling ruling = judge_stranger(claim, victim, side, freed, lacks, relieves);
        bool as_owner =
            ruling == RULING_OWN || ruling == RULING_COMPANION || ruling == RULING_IN_THE_WAY;
        return (struct verdict){ruling, side->depth,
                                as_owner ? claim->footings.items[side->depth].owned : 0};
    }
    if (victim->priority < stake->priority)
        return (struct verdict){RULING_REQUEST_PRIORITY};
    bool overtook = victim->priority == stake->priority && claim->is_in_scale &&
                    is_smaller_and_later(claim->accounts, victim, stake);
    return (struct verdict){overtook ? RULING_OVERTOOK : RULING_PEER};
}

struct verdict rights_judge_move(const struct claim *claim, const struct stake *victim)
{
    if (!victim->is_preemptible)
        return (struct verdict){RULING_UNPREEMPTIBLE};
    if (victim->account == claim->stake.account)
        return (struct verdict){RULING_MOVE};
    const struct account *side = side_of(victim->account, claim->stake.account);
    if (!(rights_above(side) & ASSET_BIT(assets_mainstay(&victim->size))))
        return (struct verdict){RULING_ENTITLED};
    return (struct verdict){is_young(claim, victim) ? RULING_TOO_YOUNG : RULING_MOVE, side->depth};
}

/* Work that is within its entitlement would only evict something else in turn, so it goes last. */
int rights_rank(enum ruling ruling)
{
    if (ruling <= RULING_OWN || ruling >= RULING_EXCESS)
        return 0;
    return ruling <= RULING_OVERTOOK ? 1 : 2;
}

bool rights_may_overtake(const struct accounts *accounts, const struct stake *waiting,
                         const struct stake *work, const struct assets *more)
{
    if (!work->is_preemptible)
        return false;
    if (work->account == waiting->account && work->priority != waiting->priority)
        return work->priority < waiting->priority;
    if (!is_smaller_and_later(accounts, work, waiting))
        return false;
    if (work->account == waiting->account)
        return true;
    const struct account *side = side_of(work->account, waiting->account);
    return !work->account->terms.min_runtime_ms &&
           exposure_of(work->account, side, more).above_own &
               ASSET_BIT(assets_mainstay(&work->size));
}
