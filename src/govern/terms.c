/* Turns policy into numbers, for the group's size and the plan in force. */
#include "govern/account.h"

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t scale(int64_t amount, int64_t part, int64_t whole)
{
    return (int64_t)((__int128)amount * part / whole);
}

static const struct policy *policy_of(const struct accounts *accounts,
                                      const struct account *account, enum policy_key key)
{
    static const struct policy removed = {.stated = 1U << POLICY_SHARE};
    return account->consumer
               ? consumer_policy(account->consumer, accounts->plan, accounts->group, key)
               : &removed;
}

/* Replaces those assets that are stated. */
static void overlay(struct assets *assets, const struct amounts *stated, const struct assets *whole)
{
    ARRAY_EACH (amount, &stated->list) {
        if (amount->asset < ASSET_COUNT)
            assets->of[amount->asset] = amount_of(amount, whole->of[amount->asset]);
    }
}

/* Precondition: terms.own is the sum of its children's. */
static void resolve_amounts(const struct accounts *accounts, struct account *account)
{
    const struct assets *whole = &accounts->nominal;
    struct terms *terms = &account->terms;
    struct assets lend = {{ASSETS_MOST, ASSETS_MOST, ASSETS_MOST}};
    struct assets borrow = terms->cap = terms->unpreemptible = lend;
    overlay(&terms->own, &policy_of(accounts, account, POLICY_OWN)->own, whole);
    overlay(&lend, &policy_of(accounts, account, POLICY_LEND)->lend, whole);
    overlay(&borrow, &policy_of(accounts, account, POLICY_BORROW)->borrow, whole);
    overlay(&terms->cap, &policy_of(accounts, account, POLICY_LIMIT)->limit, whole);
    overlay(&terms->unpreemptible,
            &policy_of(accounts, account, POLICY_UNPREEMPTIBLE)->unpreemptible, whole);
    ASSET_EACH (asset) {
        int64_t own = terms->own.of[asset] = least(terms->own.of[asset], terms->cap.of[asset]);
        terms->cap.of[asset] = least(terms->cap.of[asset], own + borrow.of[asset]);
        terms->kept.of[asset] = own - least(own, lend.of[asset]);
    }
}

static int64_t greatest(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

/* What the other clusters leave of an amount. Two may take the last of it at once; if both then
 * gave way, both would start again, so use here yields only to those that are ahead. */
static int64_t left_of(const struct account *account, enum asset asset, int64_t amount)
{
    const struct elsewhere *there = account->elsewhere;
    int64_t held = least(account->used[BOOK_PLANNED].of[asset], amount - there->ahead.of[asset]);
    return greatest(0, greatest(amount - there->used.of[asset], held));
}

static bool is_percentage(const struct amounts *stated, enum asset asset)
{
    const struct amount *amount = amounts_find(stated, asset);
    return amount && amount->is_percentage;
}

/* A percentage is of this cluster's group, so it holds in each cluster by itself. What one child
 * borrows elsewhere takes nothing from another's guarantee. Precondition: its children have been.
 */
static void yield_to_peers(const struct accounts *accounts, struct account *account)
{
    struct terms *terms = &account->terms;
    ASSET_EACH (asset) {
        int64_t *own = &terms->own.of[asset], *cap = &terms->cap.of[asset];
        int64_t whole_own = *own, whole_cap = *cap, children = 0;
        const struct amounts *limit = &policy_of(accounts, account, POLICY_LIMIT)->limit;
        const struct amounts *borrow = &policy_of(accounts, account, POLICY_BORROW)->borrow;
        bool owns_part = is_percentage(&policy_of(accounts, account, POLICY_OWN)->own, asset);
        const struct amount *most = amounts_find(limit, asset);
        if (most && !most->is_percentage)
            *cap = least(*cap, left_of(account, asset, most->quantity));
        if ((most = amounts_find(borrow, asset)) && !most->is_percentage && !owns_part)
            *cap = least(*cap, left_of(account, asset, whole_own + most->quantity));
        for (size_t i = 0; i < account->child_count; i++)
            children = least(children + account->children[i]->terms.own.of[asset], whole_own);
        *own = least(owns_part ? *own : greatest(left_of(account, asset, *own), children), *cap);
        terms->kept.of[asset] = greatest(0, terms->kept.of[asset] - (whole_own - *own));
        account->elsewhere->withheld.of[asset] = whole_cap - *cap;
    }
}

static void resolve_the_rest(const struct accounts *accounts, struct account *account)
{
    const struct terms *above = account->parent
                                    ? &account->parent->terms
                                    : &(const struct terms){.grace_ms = CONSUMER_DEFAULT_GRACE_MS};
    struct terms *terms = &account->terms;
    terms->priority = policy_of(accounts, account, POLICY_PRIORITY)->priority;
    const struct policy *policy = policy_of(accounts, account, POLICY_SHARE);
    terms->share_milli = policy_states(policy, POLICY_SHARE) ? policy->share_milli : 1000;
    policy = policy_of(accounts, account, POLICY_GRACE);
    terms->grace_ms = policy_states(policy, POLICY_GRACE) ? policy->grace_ms : above->grace_ms;
    policy = policy_of(accounts, account, POLICY_MIN_RUNTIME);
    terms->min_runtime_ms =
        policy_states(policy, POLICY_MIN_RUNTIME) ? policy->min_runtime_ms : above->min_runtime_ms;
}

/* Scales down what the accounts own and keep, if together they own more than there is. */
static void fit_within(struct account *const *accounts, size_t count, const struct assets *supply)
{
    ASSET_EACH (asset) {
        __int128 sum = 0;
        for (size_t i = 0; i < count; i++)
            sum += accounts[i]->terms.own.of[asset];
        for (size_t i = 0; sum > 0 && sum > supply->of[asset] && i < count; i++) {
            struct terms *terms = &accounts[i]->terms;
            int64_t before = terms->own.of[asset];
            terms->own.of[asset] = (int64_t)((__int128)before * supply->of[asset] / sum);
            if (before)
                terms->kept.of[asset] = scale(terms->kept.of[asset], terms->own.of[asset], before);
        }
    }
}

static int compare_for_surplus(const void *first, const void *second)
{
    const struct account *a = *(struct account *const *)first;
    const struct account *b = *(struct account *const *)second;
    if (!a->terms.share_milli != !b->terms.share_milli)
        return a->terms.share_milli ? -1 : 1;
    if (a->terms.priority != b->terms.priority)
        return a->terms.priority > b->terms.priority ? -1 : 1;
    return (a > b) - (a < b);
}

/* The floors have moved, so each charge is summed anew. */
static void recharge(struct accounts *accounts)
{
    for (struct account *account = accounts->all + accounts->count; account-- > accounts->all;) {
        for (enum book book = 0; account->child_count && book < BOOK_COUNT; book++) {
            account->inner[book] = (struct assets){0};
            for (size_t i = 0; i < account->child_count; i++) {
                ASSET_EACH (asset)
                    account->inner[book].of[asset] +=
                        account_charge(account->children[i], book, asset);
            }
        }
    }
}

void accounts_resolve(struct accounts *accounts, uint32_t plan, const struct assets *nominal)
{
    struct account *root = accounts->all;
    struct account *end = root + accounts->count;
    accounts->plan = plan;
    accounts->nominal = *nominal;
    for (struct account *account = root; account < end; account++) {
        account->terms.own = (struct assets){0};
        resolve_the_rest(accounts, account);
    }
    for (struct account *account = end; account-- > root;) {
        resolve_amounts(accounts, account);
        ASSET_EACH (asset) {
            int64_t *sum = account->parent ? &account->parent->terms.own.of[asset] : &(int64_t){0};
            *sum = least(*sum + account->terms.own.of[asset], ASSETS_MOST);
        }
    }
    for (struct account *account = end; root->elsewhere && account-- > root;) {
        if (account->elsewhere)
            yield_to_peers(accounts, account);
    }
    fit_within(&root, 1, nominal);
    for (struct account *account = root; account < end; account++) {
        fit_within(account->children, account->child_count, &account->terms.own);
        qsort((void *)account->children, account->child_count, sizeof(*account->children),
              compare_for_surplus);
    }
    recharge(accounts);
}
