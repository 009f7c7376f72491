#include "route/allot.h"

#include <math.h>

/* A claim of no weight gets only what the others leave. */
#define LEAST_WEIGHT 1e-18
#define LEAST_FRACTION 1e-6

/* In places times seconds. A place stands idle for a round or two as it moves, so its holder keeps
 * it until another is owed this much more. */
#define HOLDERS_CREDIT 0.5
#define MOST_CREDIT 60.0

static double part_of(const struct party *party)
{
    if (!party->parent)
        return 1;
    double total = 0;
    for (const struct party *rival = party->parent->first_rival; rival; rival = rival->next_rival) {
        int rank = party_compare_rank(rival, party);
        if (rank < 0)
            return 0;
        total += rank ? 0 : party_weight(rival);
    }
    return party_weight(party) / total * part_of(party->parent);
}

void allot_weigh(struct allot_claim *claims, const struct allot_want *wants, size_t want_count,
                 struct contest *contest)
{
    contest_open(contest);
    for (size_t i = 0; i < want_count; i++) {
        contest_enter(contest, wants[i].party, wants[i].party, i);
        wants[i].party->own_count += wants[i].count;
    }
    for (size_t i = 0; i < want_count; i++)
        claims[wants[i].claim].weight +=
            part_of(wants[i].party) * wants[i].count / (double)wants[i].party->own_count;
    for (size_t i = 0; i < want_count; i++)
        wants[i].party->own_count = 0;
}

static double demand_of(const struct allot_claim *claim)
{
    return (double)claim->active + claim->waiting;
}

/* Precondition: the demand is more than the cap. */
static void fill(struct allot_claim *claims, size_t count, double cap)
{
    for (size_t i = 0; i < count; i++)
        claims[i].ideal = 0;
    for (bool is_any_sated = true; is_any_sated;) {
        double room = cap, weight = 0;
        for (size_t i = 0; i < count; i++) {
            if (claims[i].ideal < demand_of(&claims[i]))
                weight += fmax(claims[i].weight, LEAST_WEIGHT);
            else
                room -= claims[i].ideal;
        }
        is_any_sated = false;
        for (size_t i = 0; i < count; i++) {
            double demand = demand_of(&claims[i]);
            if (claims[i].ideal >= demand)
                continue;
            double offer = fmax(room, 0) * (fmax(claims[i].weight, LEAST_WEIGHT) / weight);
            claims[i].ideal = fmin(offer, demand);
            is_any_sated |= offer >= demand;
        }
    }
}

static void keep_accounts(struct allot_claim *claims, size_t count, uint32_t cap, double elapsed_s)
{
    double used = 0;
    for (size_t i = 0; i < count; i++)
        used += claims[i].active;
    for (size_t i = 0; i < count; i++) {
        double owed = claims[i].ideal * used / cap - claims[i].active;
        claims[i].credit =
            fmin(fmax(claims[i].credit + owed * elapsed_s, -MOST_CREDIT), MOST_CREDIT);
    }
}

static double standing_of(const struct allot_claim *claim)
{
    return claim->credit + (claim->allowance > claim->target ? HOLDERS_CREDIT : 0);
}

static void round_to_places(struct allot_claim *claims, size_t count, uint32_t cap)
{
    uint32_t left = cap;
    for (size_t i = 0; i < count; i++)
        left -= claims[i].target = (uint32_t)fmin(claims[i].ideal, left);
    for (; left; left--) {
        struct allot_claim *best = NULL;
        for (size_t i = 0; i < count; i++) {
            if (claims[i].ideal - claims[i].target > LEAST_FRACTION &&
                (!best || standing_of(&claims[i]) > standing_of(best)))
                best = &claims[i];
        }
        if (!best)
            return;
        best->target++;
    }
}

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static uint32_t held_by(const struct allot_claim *claim)
{
    return claim->allowance > claim->active ? claim->allowance : claim->active;
}

/* Allowances exceed the cap only when a gateway brings its own, or the cap has been lowered. Each
 * then keeps no more of its idle places than are really empty. */
static void grant(struct allot_claim *claims, size_t count, uint32_t cap)
{
    int64_t empty = cap, unheld = cap;
    for (size_t i = 0; i < count; i++) {
        empty -= claims[i].active;
        unheld -= held_by(&claims[i]);
    }
    for (size_t i = 0; i < count; i++) {
        struct allot_claim *claim = &claims[i];
        int64_t places = least(claim->target, held_by(claim));
        if (places > claim->active) {
            places = least(places, claim->active + (empty > 0 ? empty : 0));
            empty -= places - claim->active;
        }
        claim->grant = (uint32_t)places;
    }
    for (int waits = 1; waits >= 0; waits--) { /* those with requests waiting come first */
        for (size_t i = 0; i < count && unheld > 0; i++) {
            int64_t more = (claims[i].waiting > 0) == waits
                               ? least(claims[i].target - claims[i].grant, unheld)
                               : 0;
            claims[i].grant += (uint32_t)more;
            unheld -= more;
        }
    }
}

void allot_divide(struct allot_claim *claims, size_t count, uint32_t cap, double elapsed_s)
{
    double spare = cap;
    for (size_t i = 0; i < count; i++)
        spare -= demand_of(&claims[i]);
    if (spare < 0) {
        fill(claims, count, cap);
        keep_accounts(claims, count, cap, elapsed_s);
    }
    for (size_t i = 0; spare >= 0 && i < count; i++) {
        claims[i].ideal = demand_of(&claims[i]) + spare / (double)count;
        claims[i].credit = 0;
    }
    round_to_places(claims, count, cap);
    grant(claims, count, cap);
}

uint32_t allot_unaided(uint32_t cap, uint32_t gateways, uint32_t active_at_scrape, double scraped)
{
    double even = ceil((double)cap / gateways);
    if (isnan(scraped))
        return (uint32_t)even;
    double room = cap - fmax(scraped, active_at_scrape);
    return (uint32_t)fmax(even, active_at_scrape + (room > 0 ? ceil(room / gateways) : room));
}
