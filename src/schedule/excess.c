/* Evicts work that a change of policy or capacity has left over a cap, or in what another keeps. */
#include "schedule/evict.h"

struct trimming {
    const struct accounts *accounts;
    const struct account *top;
    struct assets remaining; /* once all victims are taken */
};

/* The root's charge can pass the group's size in other ways, which no eviction is called for. */
static struct assets excess_of(const struct accounts *accounts, const struct account *account)
{
    struct assets excess;
    ASSET_EACH (asset) {
        int64_t charge = account_charge(account, BOOK_PLANNED, asset);
        int64_t bound = account->terms.cap.of[asset];
        if (!account->parent && charge > account->used[BOOK_PLANNED].of[asset] &&
            accounts->nominal.of[asset] < bound)
            bound = accounts->nominal.of[asset];
        excess.of[asset] = charge > bound ? charge - bound : 0;
    }
    return excess;
}

static bool is_no_worse(void *context)
{
    const struct trimming *trimming = context;
    struct assets excess = excess_of(trimming->accounts, trimming->top);
    assets_add(&excess, &trimming->remaining, -1);
    return !assets_present(&excess);
}

/* Who is taken in each pass. */
enum pass {
    PASS_ABOVE_ENTITLEMENT,
    PASS_ABOVE_OWN,
    PASS_COUNT,
};

static unsigned exposed_in(const struct account *leaf, const struct account *top, enum pass pass)
{
    unsigned set = ~0U;
    for (const struct account *account = leaf; account != top; account = account->parent) {
        const struct assets *mark =
            pass == PASS_ABOVE_ENTITLEMENT ? &account->entitled : &account->terms.own;
        ASSET_EACH (asset) {
            if (account_load(account, asset) <= mark->of[asset])
                set &= ~ASSET_BIT(asset);
        }
    }
    return set;
}

static void whittle(struct purge *purge, struct trimming *trimming,
                    const struct allocation *allocation, enum pass pass)
{
    const struct stake *stake = &allocation->stake;
    while (allocation->planned_count && (stake->is_preemptible || stake->since_ms == INT64_MAX)) {
        struct victim victim = victim_within(allocation);
        victim.lacks = assets_present(&trimming->remaining) & assets_present(&victim.freed) &
                       exposed_in(stake->account, trimming->top, pass);
        victim.verdict = (struct verdict){RULING_EXCESS, trimming->top->depth};
        if (!victim.lacks)
            return;
        purge_take(purge, victim);
        struct assets after = excess_of(trimming->accounts, trimming->top);
        if (memcmp(&after, &trimming->remaining, sizeof(after)) == 0) {
            purge_truncate(purge, purge->victims.count - 1);
            return;
        }
        trimming->remaining = after;
    }
}

static void trim(struct scheduler *scheduler, struct board *board, struct trimming *trimming)
{
    struct purge purge;
    struct lineup lineup = {0};
    purge_init(&purge, scheduler, NULL);
    for (enum pass pass = 0; pass < PASS_COUNT && assets_present(&trimming->remaining); pass++) {
        lineup_clear(&lineup);
        lineup_add_branch(&lineup, board, trimming->top);
        const struct allocation *allocation;
        for (bool skips = false;
             assets_present(&trimming->remaining) && (allocation = lineup_next(&lineup, skips));) {
            whittle(&purge, trimming, allocation, pass);
            skips = !(exposed_in(allocation->stake.account, trimming->top, pass) &
                      assets_present(&trimming->remaining));
        }
    }
    purge_trim(&purge, 0, is_no_worse, trimming);
    if (purge.victims.count)
        purge_carry_out(&purge, NULL, NULL);
    purge_free(&purge);
    lineup_free(&lineup);
}

/* Children go first, since what they lose counts for their parents too. */
void evict_excess(struct scheduler *scheduler, struct board *board)
{
    const struct accounts *accounts = &board->accounts;
    for (size_t i = accounts->count; i-- > 0;) {
        const struct account *account = &accounts->all[i];
        struct trimming trimming = {accounts, account, excess_of(accounts, account)};
        if (assets_present(&trimming.remaining))
            trim(scheduler, board, &trimming);
    }
}
