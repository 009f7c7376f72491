#include "govern/entitle.h"

#include <math.h>

/* Past use is judged against at least this part of the group. Otherwise the first second of use in
 * an idle group would count as all of its history, and old use would never be forgotten. */
#define LEAST_HISTORY 0.01

/* Stands for an appetite of none, so that a weight is never zero. */
#define LEAST_APPETITE 1e-12

static double lesser(double a, double b)
{
    return a < b ? a : b;
}

static double greater(double a, double b)
{
    return a > b ? a : b;
}

static double planned_of(const struct account *leaf, enum bundle bundle, enum asset asset)
{
    int64_t with_devices = leaf->planned_with_devices.of[asset];
    return (double)(bundle == BUNDLE_DEVICES ? with_devices
                                             : leaf->used[BOOK_PLANNED].of[asset] - with_devices);
}

/* A bundle's demand as parts of the group, scaled down if need be so that none is above 1. One deep
 * queue then does not decide what a whole branch seems to want. */
static void add_appetite(struct account *leaf, enum bundle bundle, const double *per_capacity)
{
    double parts[ASSET_COUNT];
    double most = 1;
    ASSET_EACH (asset) {
        parts[asset] =
            (planned_of(leaf, bundle, asset) + leaf->waiting[bundle][asset]) * per_capacity[asset];
        most = greater(most, parts[asset]);
    }
    ASSET_EACH (asset)
        leaf->appetite[asset] += parts[asset] / most;
}

static void sum_appetites(struct accounts *accounts)
{
    double per_capacity[ASSET_COUNT];
    ASSET_EACH (asset) {
        int64_t capacity = accounts->capacity.of[asset];
        per_capacity[asset] = capacity ? 1 / (double)capacity : 0;
    }
    for (struct account *account = accounts->all + accounts->count; account-- > accounts->all;) {
        memset(account->appetite, 0, sizeof(account->appetite));
        for (size_t i = 0; i < account->child_count; i++) {
            ASSET_EACH (asset)
                account->appetite[asset] += account->children[i]->appetite[asset];
        }
        for (enum bundle bundle = 0; !account->child_count && bundle < BUNDLE_COUNT; bundle++)
            add_appetite(account, bundle, per_capacity);
    }
}

/* Precondition: for any asset but GPUs, those have been divided. */
static double demand_of_leaf(const struct account *leaf, enum asset asset)
{
    double planned = planned_of(leaf, BUNDLE_DEVICES, asset);
    double waiting = leaf->waiting[BUNDLE_DEVICES][asset];
    if (asset == ASSET_GPU)
        return planned + waiting;
    double held = planned_of(leaf, BUNDLE_DEVICES, ASSET_GPU);
    double asked = leaf->waiting[BUNDLE_DEVICES][ASSET_GPU];
    double given = (double)leaf->entitled.of[ASSET_GPU];
    double demand = planned_of(leaf, BUNDLE_PLAIN, asset) + leaf->waiting[BUNDLE_PLAIN][asset];
    if (given < held)
        return demand + planned * given / held;
    return demand + planned + (given - held < asked ? waiting * (given - held) / asked : waiting);
}

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* Within what an account owns, the CPUs and memory of its borrowed GPUs count in full. Otherwise
 * its other work would find its guarantee short by that much. */
static void sum_demands(struct accounts *accounts, enum asset asset)
{
    for (struct account *account = accounts->all + accounts->count; account-- > accounts->all;) {
        int64_t wanted = 0, firm = 0;
        if (!account->child_count) {
            wanted = (int64_t)lesser(demand_of_leaf(account, asset) + 0.5, (double)ASSETS_MOST);
            firm = account->used[BOOK_PLANNED].of[asset] +
                   (int64_t)lesser(account->waiting[BUNDLE_PLAIN][asset], (double)ASSETS_MOST);
        }
        for (size_t i = 0; i < account->child_count; i++) {
            wanted = least(wanted + account->children[i]->wanted, ASSETS_MOST);
            firm = least(firm + account->children[i]->firm, ASSETS_MOST);
        }
        const struct terms *terms = &account->terms;
        int64_t kept = terms->kept.of[asset];
        account->firm = least(firm > kept ? firm : kept, terms->cap.of[asset]);
        int64_t floor = least(account->firm, terms->own.of[asset]);
        account->wanted = least(wanted > floor ? wanted : floor, terms->cap.of[asset]);
    }
}

/* What a child could still be given: up to its demand, and in the first round up to its own. */
static int64_t hunger_of(const struct account *child, enum asset asset, bool only_own)
{
    int64_t own = child->terms.own.of[asset];
    return (only_own && own < child->wanted ? own : child->wanted) - child->entitled.of[asset];
}

/* Raises the children's entitlements in proportion to their weights, each until it has enough.
 * Returns what is left of the supply. A weight is used up. */
static int64_t fill(struct account *const *children, size_t count, enum asset asset, bool only_own,
                    int64_t supply)
{
    for (;;) {
        double weights = 0;
        for (size_t i = 0; i < count; i++)
            weights += children[i]->weight;
        if (weights == 0 || supply <= 0)
            return supply;
        double level = (double)supply / weights;
        bool any_sated = false;
        for (size_t i = 0; i < count; i++) {
            struct account *child = children[i];
            int64_t hunger = hunger_of(child, asset, only_own);
            if (child->weight > 0 && (double)hunger <= level * child->weight) {
                child->entitled.of[asset] += hunger;
                child->weight = 0;
                supply -= hunger;
                any_sated = true;
            }
        }
        if (any_sated)
            continue;
        /* Rounded down, but not when only the arithmetic's own error makes it short. */
        for (size_t i = 0; i < count; i++) {
            int64_t part = (int64_t)(level * children[i]->weight * (1 + 0x1p-48));
            part = part < supply ? part : supply;
            children[i]->entitled.of[asset] += part;
            supply -= part;
        }
        return 0;
    }
}

static double weight_of(const struct accounts *accounts, const struct account *account,
                        enum asset asset)
{
    double most = LEAST_APPETITE;
    ASSET_EACH (each)
        most = greater(most, account->appetite[each]);
    double weight = greater(account->appetite[asset], LEAST_APPETITE) / most;
    weight *= account->terms.share_milli ? (double)account->terms.share_milli : 1;
    if (!accounts->governance->half_life_ms || account->past[asset] == 0)
        return weight;
    double history =
        greater(accounts->all[0].past[asset], LEAST_HISTORY * (double)accounts->nominal.of[asset]);
    return weight * exp2(-account->past[asset] / greater(history, account->past[asset]));
}

static bool are_peers(const struct account *a, const struct account *b)
{
    return a->terms.priority == b->terms.priority && !a->terms.share_milli == !b->terms.share_milli;
}

static void divide(const struct accounts *accounts, const struct account *parent, enum asset asset)
{
    struct account *const *children = parent->children;
    size_t count = parent->child_count;
    for (size_t i = 0; i < count; i++) {
        children[i]->entitled.of[asset] = 0;
        children[i]->weight = (double)children[i]->terms.own.of[asset];
    }
    int64_t supply = fill(children, count, asset, true, parent->entitled.of[asset]);
    for (size_t first = 0, end = 0; first < count && supply > 0; first = end) {
        for (; end < count && are_peers(children[first], children[end]); end++) {
            struct account *child = children[end];
            child->weight = hunger_of(child, asset, false) ? weight_of(accounts, child, asset) : 0;
        }
        supply = fill(children + first, end - first, asset, false, supply);
    }
}

void entitle(struct accounts *accounts)
{
    struct account *root = accounts->all;
    sum_appetites(accounts);
    ASSET_EACH (asset) {
        sum_demands(accounts, asset);
        int64_t capacity = accounts->capacity.of[asset];
        root->entitled.of[asset] = root->wanted < capacity ? root->wanted : capacity;
        for (struct account *account = root; account < root + accounts->count; account++) {
            int64_t entitled = account->entitled.of[asset];
            account->spare.of[asset] =
                least(account->parent ? account->parent->spare.of[asset] : capacity - entitled,
                      account->terms.cap.of[asset] - entitled);
            if (account->child_count)
                divide(accounts, account, asset);
        }
    }
}
