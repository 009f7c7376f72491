#include "place/sieve.h"

enum {
    COMMON = 4,      /* requests, before a filter gets its bit */
    KEPT_FOR = 1024, /* requests with other filters, before it may lose it */
    ASKED_AGAIN = 4, /* slots for each request, since hosts' values change */
};

/* The filter's place, for which the stalest that may go makes way. NULL if none may. */
static struct sieve_filter *find_place(struct sieve *sieve, uint64_t filter)
{
    struct sieve_filter *stalest = NULL;
    for (size_t i = 0; i < WASTE_FILTERS; i++) {
        struct sieve_filter *place = &sieve->filters[i];
        if (place->filter == filter)
            return place;
        bool may_go = place->requests < COMMON || sieve->requests - place->last_seen > KEPT_FOR;
        if (may_go && (!stalest || place->last_seen < stalest->last_seen))
            stalest = place;
    }
    if (stalest)
        *stalest = (struct sieve_filter){.filter = filter};
    return stalest;
}

void sieve_observe(struct sieve *sieve, struct vacancies *vacancies, uint64_t filter,
                   bool (*accepts)(void *context, uint32_t slot), void *context)
{
    sieve->requests++;
    struct sieve_filter *place = find_place(sieve, filter);
    if (!place)
        return;
    place->last_seen = sieve->requests;
    if (++place->requests < COMMON)
        return;
    uint32_t bit = UINT32_C(1) << (place - sieve->filters);
    uint32_t known = place->slots_asked;
    uint32_t again = known < ASKED_AGAIN ? known : ASKED_AGAIN;
    while (again || place->slots_asked < vacancies->slots.count) {
        uint32_t slot = again ? place->cursor : place->slots_asked++;
        if (again) {
            again--;
            place->cursor = (slot + 1) % known;
        }
        if (vacancies_kind(vacancies, slot))
            vacancies_bar(vacancies, slot, bit, !accepts(context, slot));
    }
}

uint32_t sieve_bit(const struct sieve *sieve, uint64_t filter)
{
    for (size_t i = 0; i < WASTE_FILTERS; i++) {
        if (sieve->filters[i].filter == filter && sieve->filters[i].requests >= COMMON)
            return UINT32_C(1) << i;
    }
    return 0;
}
