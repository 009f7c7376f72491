/* The consumers' standing in one group: their terms, what they use, and what they are entitled to.
 *
 * Use is entered in three books. In each, a consumer is charged for what its children are, but no
 * less than a floor, and the charge may not pass its cap or the group's capacity:
 *
 *     book             holds                                             floor
 *     PRESENT          members on hosts, even those that are stopping    what it keeps
 *     PLANNED          what will be there once those have gone           what it keeps
 *     UNPREEMPTIBLE    the part of that which nobody may evict           what it owns
 *
 * So kept capacity is never lent, and work that cannot be evicted never stands in a guarantee. */
#pragma once

#include "govern/assets.h"
#include "govern/governance.h"

enum book {
    BOOK_PRESENT,
    BOOK_PLANNED,
    BOOK_UNPREEMPTIBLE,
    BOOK_COUNT,
};

/* A consumer's policy in numbers. What is not capped has ASSETS_MOST. */
struct terms {
    struct assets own; /* scaled down, if the group is too small for all that is owned */
    struct assets kept;
    struct assets cap;
    struct assets unpreemptible;
    int64_t priority;
    int64_t share_milli;
    int64_t grace_ms;
    int64_t min_runtime_ms;
};

/* Work with devices is told from work without, since it needs CPUs and memory only as far as it
 * gets its devices. */
enum bundle {
    BUNDLE_DEVICES,
    BUNDLE_PLAIN,
    BUNDLE_COUNT,
};

/* A consumer's standing at the other clusters that share the tree. */
struct elsewhere {
    struct assets used;
    struct assets ahead;    /* the part of that which goes before the use here */
    struct assets withheld; /* by how much that has lowered its cap */
};

struct account {
    struct account *parent;
    uint32_t depth; /* 0 for the root */
    uint32_t child_count;
    struct assets used[BOOK_COUNT];
    struct assets entitled;
    struct assets spare; /* what nobody wants, as far as its cap and those above it allow */
    struct terms terms;
    struct assets inner[BOOK_COUNT]; /* the sum of its children's charges; a leaf's use */
    struct account **children;       /* in the order in which they get surplus */
    const struct consumer *consumer; /* NULL for the account of those that have been removed */
    struct assets planned_with_devices;
    double waiting[BUNDLE_COUNT][ASSET_COUNT]; /* a leaf's; its caller sets it */
    double past[ASSET_COUNT];                  /* its use, averaged with decay */
    struct elsewhere *elsewhere;               /* NULL if it uses nothing there */
    /* For govern/entitle.c. */
    double appetite[ASSET_COUNT];
    int64_t wanted;
    int64_t firm; /* its demand, with all that its running work holds */
    double weight;
};

struct accounts {
    const struct governance *governance;
    uint32_t group;
    uint32_t plan;
    struct account *all; /* by consumer's index, so parents first; then that of removed ones */
    size_t count;
    struct assets capacity; /* that can be used now; the caller sets it */
    struct assets lasting;  /* without what is there only for the work that is on it */
    struct assets receding; /* the part of the capacity that will go with work that is stopping */
    struct assets nominal;  /* with hosts that are only silent; percentages are of this */
    struct account **child_lists;
};

void accounts_init(struct accounts *accounts, const struct governance *governance, uint32_t group);
void accounts_free(struct accounts *accounts);

/* Works out every account's terms under a plan, which may be POLICY_ANY. */
void accounts_resolve(struct accounts *accounts, uint32_t plan, const struct assets *nominal);

/* Each takes effect at the next accounts_resolve(). The second returns whether there was any. */
void accounts_add_elsewhere(struct accounts *accounts, const struct consumer *leaf,
                            const struct assets *use, bool is_ahead);
bool accounts_forget_elsewhere(struct accounts *accounts);

/* Its cap, as it would be if it used nothing elsewhere. */
static inline struct assets account_whole_cap(const struct account *account)
{
    struct assets cap = account->terms.cap;
    if (account->elsewhere)
        assets_add(&cap, &account->elsewhere->withheld, 1);
    return cap;
}

/* NULL gives the account of removed consumers. */
static inline struct account *accounts_of(const struct accounts *accounts,
                                          const struct consumer *consumer)
{
    return &accounts->all[consumer ? consumer->index : accounts->count - 1];
}

const char *account_path(const struct account *account);

/* Whether `account` is `top` or lies below it. */
bool account_is_under(const struct account *account, const struct account *top);

static inline int64_t account_charge(const struct account *account, enum book book,
                                     enum asset asset)
{
    const struct terms *terms = &account->terms;
    int64_t floor = (book == BOOK_UNPREEMPTIBLE ? &terms->own : &terms->kept)->of[asset];
    return account->inner[book].of[asset] > floor ? account->inner[book].of[asset] : floor;
}

/* What is held against its entitlement and its own: its planned use, and what those below it keep
 * idle, since its entitlement covers that too. */
static inline int64_t account_load(const struct account *account, enum asset asset)
{
    return account->inner[BOOK_PLANNED].of[asset];
}

/* One step up from a leaf that would use `rise` more. Returns the account's load with that, and
 * leaves in `rise` what reaches its parent. */
static inline struct assets account_climb(const struct account *account, struct assets *rise)
{
    struct assets load;
    ASSET_EACH (asset) {
        int64_t charge = account_charge(account, BOOK_PLANNED, asset);
        load.of[asset] = account_load(account, asset) + rise->of[asset];
        rise->of[asset] = load.of[asset] > charge ? load.of[asset] - charge : 0;
    }
    return load;
}

/* Adds to a leaf's use, or with a `sign` of -1 takes from it. */
void account_enter(struct account *leaf, enum book book, const struct assets *amount, int sign);

enum obstacle_kind {
    OBSTACLE_NONE,
    OBSTACLE_CAP,
    OBSTACLE_CAPACITY,      /* the group's, less the floors that are idle */
    OBSTACLE_UNPREEMPTIBLE, /* the consumer's ceiling on such work */
};

struct obstacle {
    enum obstacle_kind kind;
    enum book book;
    const struct account *account;
    unsigned assets;
    struct assets excess;
};

/* The lowest thing that keeps a leaf from using this much more. */
struct obstacle accounts_admit(const struct accounts *accounts, const struct account *leaf,
                               enum book book, const struct assets *amount);

/* The set of assets in which more use by a leaf would add to the charge of an account above it. */
unsigned account_reach(const struct account *leaf, const struct account *top, enum book book,
                       const struct assets *amount);

/* Lets past use fade, and counts present use for that long. */
void accounts_age(struct accounts *accounts, int64_t elapsed_ms);
