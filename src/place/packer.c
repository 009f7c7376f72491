/* Keeps, for each shape that was asked about lately, the kinds of vacancy ranked by cost.
 *
 * A cost depends only on the shape, the kind and the yardstick. So until the yardstick is next
 * drawn from the mix, a ranking needs only the kinds born since it was last read. */
#include "place/packer.h"

#include <string.h>

#include "base/heap.h"
#include "place/mix.h"
#include "place/sieve.h"
#include "place/vacancies.h"
#include "place/waste.h"

enum {
    MOST_RANKINGS = 256,
    MOST_RANKS = 1 << 20, /* in all rankings but the one being read */
    EDITION_REQUESTS = 768,
};

struct rank {
    double cost;
    struct vacancy_kind *kind;
    uint64_t serial; /* the rank is dead unless the kind still has it */
    int16_t gpu_free_milli;
};

struct ranking {
    struct list link;
    struct pack_want want; /* without its filter */
    uint64_t edition;
    uint64_t births_known;
    ARRAY(struct rank) ranks;
    bool sorted; /* with the cheapest last; many are read only once, and never need to be */
};

struct packer {
    struct vacancies vacancies;
    struct mix mix;
    struct sieve sieve;

    struct yardstick yardstick;
    uint64_t edition;    /* of the yardstick, from 1 */
    uint64_t revised_at; /* in requests */

    struct map rankings;
    struct list by_use; /* the rankings, the least recently read first */
    size_t rank_room;   /* their summed capacity */
    ARRAY(struct rank) fresh;

    /* The list being read: the ranks not yet opened, and the next slots of those that are. */
    const struct ranking *reading;
    size_t unopened;
    struct heap frontier;

    struct pack_want judged; /* kinds remember their cost for this */
    uint64_t judgement;
};

static struct slice key_of(const struct pack_want *want)
{
    return (struct slice){(const char *)want, offsetof(struct pack_want, filter)};
}

static void drop_oldest_ranking(struct packer *packer)
{
    struct ranking *ranking = CONTAINER_OF(list_pop(&packer->by_use), struct ranking, link);
    map_remove(&packer->rankings, key_of(&ranking->want));
    packer->rank_room -= ranking->ranks.capacity;
    ARRAY_FREE(&ranking->ranks);
    free(ranking);
}

struct packer *packer_create(void)
{
    struct packer *packer = MEMORY_NEW(struct packer);
    vacancies_init(&packer->vacancies);
    list_init(&packer->by_use);
    packer->edition = packer->judgement = 1;
    return packer;
}

void packer_destroy(struct packer *packer)
{
    if (!packer)
        return;
    while (packer->rankings.count)
        drop_oldest_ranking(packer);
    map_free(&packer->rankings);
    ARRAY_FREE(&packer->fresh);
    heap_free(&packer->frontier);
    mix_free(&packer->mix);
    vacancies_free(&packer->vacancies);
    free(packer);
}

void packer_set(struct packer *packer, uint32_t slot, const struct pack_vacancy *vacancy)
{
    vacancies_set(&packer->vacancies, slot, vacancy);
}

/* The share of the free GPUs that a filter passes. It is never quite 0. */
static double gpu_supply(const struct vacancies *vacancies, uint32_t bit)
{
    double passed = 1, all = 1;
    LIST_EACH (struct vacancy_kind, kind, &vacancies->living, link) {
        double gpus = (double)kind->room->whole * (double)kind->slots.count;
        all += gpus;
        passed += kind->room->barred & bit ? 0 : gpus;
    }
    return passed / all;
}

static void revise_yardstick(struct packer *packer)
{
    struct mix_shape shapes[MIX_SHAPES];
    size_t count = mix_summarise(&packer->mix, shapes);
    yardstick_reset(&packer->yardstick, packer->mix.requests);
    for (size_t i = 0; i < count; i++)
        yardstick_add_shape(&packer->yardstick, &shapes[i],
                            sieve_bit(&packer->sieve, shapes[i].filter));
    for (size_t i = 0; i < WASTE_FILTERS; i++) {
        uint64_t filter = packer->sieve.filters[i].filter;
        uint32_t bit = sieve_bit(&packer->sieve, filter);
        if (bit)
            yardstick_add_filter(&packer->yardstick, bit, mix_gpu_share(&packer->mix, filter),
                                 gpu_supply(&packer->vacancies, bit));
    }
    packer->revised_at = packer->mix.requests;
    packer->edition++;
    packer->judgement++;
}

void packer_observe(struct packer *packer, const struct pack_want *want, int64_t members,
                    bool (*accepts)(void *context, uint32_t slot), void *context)
{
    if (want->filter && accepts)
        sieve_observe(&packer->sieve, &packer->vacancies, want->filter, accepts, context);
    mix_count(&packer->mix, want, members);
    /* Every ranking starts afresh after a revision, so they are spaced to pay for that. */
    uint64_t age = packer->mix.requests - packer->revised_at;
    if (age > packer->revised_at / 4 ||
        age >= EDITION_REQUESTS + packer->vacancies.by_room.count / 4)
        revise_yardstick(packer);
}

static struct pack_fit judge_kind(const struct packer *packer, struct vacancy_kind *kind,
                                  const struct pack_want *want)
{
    if (kind->appraised_at != packer->edition) {
        kind->appraised_at = packer->edition;
        waste_appraise(&packer->yardstick, kind->room, &kind->appraisal);
    }
    return waste_judge(&packer->yardstick, kind->room, &kind->appraisal, want);
}

bool packer_judge(struct packer *packer, const struct pack_want *want, uint32_t slot,
                  struct pack_fit *fit)
{
    struct vacancy_kind *kind = vacancies_kind(&packer->vacancies, slot);
    if (!kind || !waste_fits(kind->room, want))
        return false;
    if (memcmp(want, &packer->judged, sizeof(*want)) != 0) {
        packer->judged = *want;
        packer->judgement++;
    }
    if (kind->judged_at != packer->judgement) {
        kind->judged_at = packer->judgement;
        kind->fit = judge_kind(packer, kind, want);
    }
    *fit = kind->fit;
    fit->slot = slot;
    return true;
}

static struct ranking *find_ranking(struct packer *packer, const struct pack_want *want)
{
    struct ranking *ranking = map_get(&packer->rankings, key_of(want));
    if (ranking) {
        list_remove(&ranking->link);
    } else {
        ranking = MEMORY_NEW(struct ranking);
        ranking->want = *want;
        map_put(&packer->rankings, key_of(&ranking->want), ranking);
    }
    while (packer->rankings.count > MOST_RANKINGS ||
           packer->rank_room - ranking->ranks.capacity > MOST_RANKS)
        drop_oldest_ranking(packer);
    list_append(&packer->by_use, &ranking->link);
    return ranking;
}

static bool is_live(const struct rank *rank)
{
    return rank->kind->serial == rank->serial;
}

static void drop_dead_ranks(struct ranking *ranking, size_t kinds)
{
    while (ranking->ranks.count && !is_live(&ranking->ranks.items[ranking->ranks.count - 1]))
        ranking->ranks.count--;
    if (ranking->ranks.count <= 2 * kinds)
        return;
    size_t kept = 0;
    ARRAY_EACH (rank, &ranking->ranks)
        if (is_live(rank))
            ranking->ranks.items[kept++] = *rank;
    ranking->ranks.count = kept;
}

static int dearest_first(const void *left, const void *right)
{
    const struct rank *a = left, *b = right;
    return (a->cost < b->cost) - (a->cost > b->cost);
}

static void sort_ranks(struct rank *ranks, size_t count)
{
    if (count > 1)
        qsort(ranks, count, sizeof(*ranks), dearest_first);
}

static void add_fresh_ranks(struct packer *packer, struct ranking *ranking)
{
    size_t old = ranking->ranks.count, fresh = packer->fresh.count;
    if (old + fresh > ranking->ranks.capacity) {
        packer->rank_room -= ranking->ranks.capacity;
        ARRAY_RESERVE(&ranking->ranks, 2 * old + fresh);
        packer->rank_room += ranking->ranks.capacity;
    }
    ranking->ranks.count += fresh;
    struct rank *ranks = ranking->ranks.items;
    if (old && !ranking->sorted)
        sort_ranks(ranks, old);
    ranking->sorted = old > 0;
    if (ranking->sorted)
        sort_ranks(packer->fresh.items, fresh);
    while (fresh) {
        const struct rank *next = &packer->fresh.items[fresh - 1];
        for (; old && ranks[old - 1].cost < next->cost; old--)
            ranks[old + fresh - 1] = ranks[old - 1];
        ranks[old + --fresh] = *next;
    }
}

static void update_ranking(struct packer *packer, struct ranking *ranking)
{
    if (ranking->edition != packer->edition) {
        ranking->edition = packer->edition;
        ranking->births_known = ranking->ranks.count = 0;
    }
    drop_dead_ranks(ranking, packer->vacancies.by_room.count);
    packer->fresh.count = 0;
    const struct list *living = &packer->vacancies.living;
    for (struct list *link = living->previous; link != living; link = link->previous) {
        struct vacancy_kind *kind = CONTAINER_OF(link, struct vacancy_kind, link);
        if (kind->serial <= ranking->births_known)
            break;
        if (!waste_fits(kind->room, &ranking->want))
            continue;
        struct pack_fit fit = judge_kind(packer, kind, &ranking->want);
        ARRAY_PUSH(&packer->fresh, (struct rank){fit.cost, kind, kind->serial, fit.gpu_free_milli});
    }
    ranking->births_known = packer->vacancies.births;
    add_fresh_ranks(packer, ranking);
}

void packer_begin(struct packer *packer, const struct pack_want *want)
{
    struct ranking *ranking = find_ranking(packer, want);
    update_ranking(packer, ranking);
    packer->reading = ranking;
    packer->unopened = ranking->ranks.count;
    packer->frontier.all.count = 0;
}

/* Offers the slot at a position in the heap of a rank's kind, if there is one. */
static void offer(struct packer *packer, struct rank *rank, size_t position)
{
    if (position < rank->kind->slots.count)
        heap_push(&packer->frontier,
                  (struct heap_item){
                      {rank->cost, rank->kind->slots.items[position], (double)position}, rank});
}

bool packer_next(struct packer *packer, struct pack_fit *fit)
{
    for (; packer->unopened; packer->unopened--) {
        struct rank *rank = &packer->reading->ranks.items[packer->unopened - 1];
        const struct heap_item *top = heap_top(&packer->frontier);
        if (packer->reading->sorted && top && top->keys[0] < rank->cost)
            break;
        if (is_live(rank))
            offer(packer, rank, 0);
    }
    if (!heap_top(&packer->frontier))
        return false;
    struct heap_item item = heap_pop(&packer->frontier);
    struct rank *rank = item.value;
    *fit = (struct pack_fit){(uint32_t)item.keys[1], rank->cost, rank->gpu_free_milli};
    offer(packer, rank, 2 * (size_t)item.keys[2] + 1);
    offer(packer, rank, 2 * (size_t)item.keys[2] + 2);
    return true;
}
