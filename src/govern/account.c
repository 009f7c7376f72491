#include "govern/account.h"

#include <assert.h>
#include <math.h>

void accounts_init(struct accounts *accounts, const struct governance *governance, uint32_t group)
{
    size_t count = consumer_tree_count(governance->consumers) + 1;
    *accounts = (struct accounts){
        .governance = governance,
        .group = group,
        .all = memory_zeroed(count, sizeof(*accounts->all)),
        .count = count,
        .child_lists = memory_zeroed(count, sizeof(*accounts->child_lists)),
    };
    struct account **room = accounts->child_lists;
    for (size_t i = 0; i < count; i++) {
        struct account *account = &accounts->all[i];
        const struct consumer *consumer =
            i + 1 < count ? consumer_tree_at(governance->consumers, i) : NULL;
        account->consumer = consumer;
        account->children = room;
        room += consumer ? consumer->children.count + (i == 0) : 0;
        if (i == 0)
            continue;
        struct account *parent = &accounts->all[consumer ? consumer->parent->index : 0];
        account->parent = parent;
        account->depth = parent->depth + 1;
        parent->children[parent->child_count++] = account;
    }
    accounts_resolve(accounts, POLICY_ANY, &(struct assets){0});
}

static int64_t bounded_sum(int64_t a, int64_t b)
{
    return a + b < ASSETS_MOST ? a + b : ASSETS_MOST - 1;
}

void accounts_add_elsewhere(struct accounts *accounts, const struct consumer *leaf,
                            const struct assets *use, bool is_ahead)
{
    for (struct account *account = accounts_of(accounts, leaf); account;
         account = account->parent) {
        if (!account->elsewhere)
            account->elsewhere = MEMORY_NEW(struct elsewhere);
        struct elsewhere *there = account->elsewhere;
        ASSET_EACH (asset) {
            there->used.of[asset] = bounded_sum(there->used.of[asset], use->of[asset]);
            there->ahead.of[asset] = bounded_sum(there->ahead.of[asset], is_ahead * use->of[asset]);
        }
    }
}

bool accounts_forget_elsewhere(struct accounts *accounts)
{
    bool had_any = accounts->all->elsewhere;
    for (size_t i = 0; had_any && i < accounts->count; i++) {
        free(accounts->all[i].elsewhere);
        accounts->all[i].elsewhere = NULL;
    }
    return had_any;
}

void accounts_free(struct accounts *accounts)
{
    accounts_forget_elsewhere(accounts);
    free(accounts->all);
    free((void *)accounts->child_lists);
}

const char *account_path(const struct account *account)
{
    return account->consumer ? account->consumer->path : "(removed)";
}

bool account_is_under(const struct account *account, const struct account *top)
{
    while (account->depth > top->depth)
        account = account->parent;
    return account == top;
}

void account_enter(struct account *leaf, enum book book, const struct assets *amount, int sign)
{
    if (book == BOOK_PLANNED && amount->of[ASSET_GPU])
        assets_add(&leaf->planned_with_devices, amount, sign);
    ASSET_EACH (asset) {
        int64_t change = sign * amount->of[asset];
        assert(leaf->used[book].of[asset] + change >= 0);
        int64_t passed_up = change;
        for (struct account *account = leaf; account && change; account = account->parent) {
            int64_t before = account_charge(account, book, asset);
            account->used[book].of[asset] += change;
            account->inner[book].of[asset] += passed_up;
            passed_up = account_charge(account, book, asset) - before;
        }
    }
}

/* How much of a rise in its children's charges would add to its own. */
static int64_t rise_of(const struct account *account, enum book book, enum asset asset,
                       int64_t rise)
{
    int64_t own_rise = account->inner[book].of[asset] + rise - account_charge(account, book, asset);
    return own_rise > 0 ? own_rise : 0;
}

static bool is_passed(struct obstacle *obstacle, enum obstacle_kind kind,
                      const struct assets *totals, const struct assets *rises,
                      const struct assets *bound)
{
    ASSET_EACH (asset) {
        int64_t excess = totals->of[asset] + rises->of[asset] - bound->of[asset];
        if (rises->of[asset] && excess > 0) {
            obstacle->kind = kind;
            obstacle->assets |= ASSET_BIT(asset);
            obstacle->excess.of[asset] = excess;
        }
    }
    return obstacle->assets;
}

struct obstacle accounts_admit(const struct accounts *accounts, const struct account *leaf,
                               enum book book, const struct assets *amount)
{
    struct obstacle obstacle = {.book = book};
    struct assets rises = *amount;
    struct assets all = book == BOOK_UNPREEMPTIBLE ? accounts->lasting : accounts->capacity;
    if (book == BOOK_PLANNED)
        assets_add(&all, &accounts->receding, -1);
    for (const struct account *account = leaf; account; account = account->parent) {
        struct assets charges;
        ASSET_EACH (asset) {
            rises.of[asset] = rise_of(account, book, asset, rises.of[asset]);
            charges.of[asset] = account_charge(account, book, asset);
        }
        obstacle.account = account;
        if ((book == BOOK_UNPREEMPTIBLE &&
             is_passed(&obstacle, OBSTACLE_UNPREEMPTIBLE, &account->used[book], amount,
                       &account->terms.unpreemptible)) ||
            is_passed(&obstacle, OBSTACLE_CAP, &charges, &rises, &account->terms.cap) ||
            (!account->parent && is_passed(&obstacle, OBSTACLE_CAPACITY, &charges, &rises, &all)))
            break;
    }
    return obstacle;
}

unsigned account_reach(const struct account *leaf, const struct account *top, enum book book,
                       const struct assets *amount)
{
    struct assets rises = *amount;
    for (const struct account *account = leaf; account; account = account->parent) {
        ASSET_EACH (asset)
            rises.of[asset] = rise_of(account, book, asset, rises.of[asset]);
        if (account == top)
            return assets_present(&rises);
    }
    return 0;
}

void accounts_age(struct accounts *accounts, int64_t elapsed_ms)
{
    int64_t half_life_ms = accounts->governance->half_life_ms;
    double kept = half_life_ms ? exp2(-(double)elapsed_ms / (double)half_life_ms) : 0;
    for (struct account *account = accounts->all; account < accounts->all + accounts->count;
         account++) {
        ASSET_EACH (asset) {
            int64_t use = account->used[BOOK_PRESENT].of[asset] +
                          (account->elsewhere ? account->elsewhere->used.of[asset] : 0);
            double past = kept * account->past[asset] + (1 - kept) * (double)use;
            account->past[asset] = past > 1e-9 ? past : 0; /* tiny numbers are slow */
        }
    }
}
