/* Who may evict whom. docs/sharing.md states the rules for users; this is their only home in code.
 *
 * The two sides are the children of the lowest common ancestor of the two consumers. All use is
 * read from the planned book, so work that is already on its way out counts for nobody. */
#pragma once

#include "govern/account.h"

/* What the rules need to know of some work, whether it waits or runs. */
struct stake {
    struct account *account; /* a leaf */
    int64_t priority;
    int64_t arrival;  /* a serial number */
    int64_t since_ms; /* when it began to wait, or to run; INT64_MAX for work that is only held */
    struct assets size;
    bool is_preemptible;
    bool is_best_effort;
    bool is_interactive;
};

/* Beyond any request's priority. */
#define STAKE_CLASS_STEP (INT64_C(1) << 22)

/* The priority by which it is chosen as a victim, lowest first. */
static inline int64_t stake_worth(const struct stake *stake)
{
    return stake->priority - (stake->is_best_effort ? STAKE_CLASS_STEP : 0);
}

/* The priority by which it stands in its consumer's queue. */
static inline int64_t stake_urgency(const struct stake *stake)
{
    return stake->priority + (stake->is_interactive ? STAKE_CLASS_STEP : 0);
}

/* How a waiting request stands in its group's queue, from best to worst. */
enum tier {
    TIER_OWNED,
    TIER_ENTITLED,
    TIER_BEYOND,
    TIER_COUNT,
};

enum tier rights_tier(const struct account *leaf, const struct assets *need);

/* Whether the need would be within the leaf's entitlement if it had nothing else. */
bool rights_is_in_scale(const struct account *leaf, const struct assets *need);

/* Whether it could take anything from any other consumer. */
bool rights_has_footing(const struct account *leaf, const struct assets *need);

/* The assets of the need in which an account would be above its entitlement, if that brought its
 * load to `load`; see account_climb(). */
unsigned rights_overshoot_at(const struct account *account, const struct assets *need,
                             const struct assets *load);

/* The same, for a leaf. */
unsigned rights_overshoot(const struct account *leaf, const struct assets *need);

/* The assets in which an account is above its entitlement. */
static inline unsigned rights_above(const struct account *account)
{
    unsigned set = 0;
    ASSET_EACH (asset)
        set |= (unsigned)(account_load(account, asset) > account->entitled.of[asset]) << asset;
    return set;
}

/* How one of a requester's ancestors would stand as its side. */
struct footing {
    unsigned within; /* the assets in which it stays within its entitlement; none unless its
                        mainstay is one */
    unsigned owned;  /* those in which it, or a consumer on the way down, stays within its own */
};

/* A waiting request, with its footing as it was when it was last taken. */
struct claim {
    const struct accounts *accounts;
    struct stake stake;
    int64_t now_ms;
    bool is_in_scale;
    ARRAY(struct footing) footings; /* by depth */
};

/* Takes the footing anew, once the first three members are set. */
void claim_review(struct claim *claim);
void claim_free(struct claim *claim);

/* Whether it is within what its consumer, or one above that, owns of some asset. */
bool claim_is_owners(const struct claim *claim);

/* Those that allow an eviction come first. */
enum ruling {
    RULING_SHARE,
    RULING_PRIORITY,
    RULING_OWN,
    RULING_REQUEST_PRIORITY,
    RULING_OVERTOOK,    /* a smaller, later request of the same consumer */
    RULING_RESERVATION, /* likewise, of another */
    RULING_COMPANION,   /* an owner needs the CPUs or memory that go with what it owns */
    RULING_IN_THE_WAY,  /* of an owner, and borrowed, though within its entitlement */
    RULING_EXCESS,      /* over a cap, or in what another keeps; never from rights_judge() */
    RULING_MOVE,        /* it starts again elsewhere; only from rights_judge_move() */
    RULING_LAST_ALLOWED = RULING_MOVE,
    RULING_UNPREEMPTIBLE,
    RULING_PEER,       /* the same consumer's, and not below it */
    RULING_UNENTITLED, /* the requester's side would pass its entitlement */
    RULING_ENTITLED,   /* the victim's is within its own */
    RULING_OWNER,      /* it is within its own, and only CPUs or memory are lacking */
    RULING_TOO_YOUNG,
    RULING_TOO_LARGE,
    RULING_TOO_SLOW, /* its grace would outlast the wait limit; never from rights_judge() */
    RULING_COUNT,
};

struct verdict {
    enum ruling ruling;
    uint32_t depth; /* of the sides; 0 within one consumer */
    unsigned owned; /* the part of the requester's footing that it rests on */
};

static inline bool verdict_allows(struct verdict verdict)
{
    return verdict.ruling <= RULING_LAST_ALLOWED;
}

/* `lacks` is all that the request is short of, and `relieves` the part of that which this eviction
 * would help with. It frees `freed`, which for a job that shrinks is less than its size. */
struct verdict rights_judge(const struct claim *claim, const struct stake *victim,
                            const struct assets *freed, unsigned lacks, unsigned relieves);

/* For work that could start again elsewhere at once, and loses little by that. */
struct verdict rights_judge_move(const struct claim *claim, const struct stake *victim);

/* Victims of a lower rank go first, whatever their priority. */
int rights_rank(enum ruling ruling);

/* Whether a waiting request could evict some work, for no other reason than that it overtook it.
 * `more` is what that work would add to its consumer's use, if it has not started. */
bool rights_may_overtake(const struct accounts *accounts, const struct stake *waiting,
                         const struct stake *work, const struct assets *more);
