#include "place/sieve.h"

enum {
    ASKED_AGAIN = 4, /* slots for each request, since hosts' values change */
    KEPT_FOR = 4096, /* requests with other filters, before a filter may lose its bit */
};

/* The filter's place; else one that it may take, or NULL. */
static struct sieve_filter *find_place(struct sieve *sieve, uint64_t filter)
{
    struct sieve_filter *stalest = sieve->filters;
    for (struct sieve_filter *each = stalest; each < sieve->filters + SIEVE_FILTERS; each++) {
        if (each->filter == filter)
            return each;
        if (each->last_seen < stalest->last_seen)
            stalest = each;
    }
    return !stalest->filter || sieve->requests - stalest->last_seen > KEPT_FOR ? stalest : NULL;
}

void sieve_observe(struct sieve *sieve, struct vacancies *vacancies, uint64_t filter,
                   bool (*accepts)(void *context, uint32_t slot), void *context)
{
    sieve->requests++;
    struct sieve_filter *place = find_place(sieve, filter);
    if (!place)
        return;
    size_t slots = vacancies->slots.count;
    bool known = place->filter == filter && place->arrivals_known == sieve->arrivals;
    size_t asked = known && slots > ASKED_AGAIN ? ASKED_AGAIN : slots;
    uint64_t bit = UINT64_C(1) << (place - sieve->filters);
    *place = (struct sieve_filter){filter, sieve->requests, sieve->arrivals, place->cursor};
    for (size_t i = 0; i < asked; i++) {
        uint32_t slot = place->cursor;
        place->cursor = slot + 1 < slots ? slot + 1 : 0;
        const struct vacancy_kind *kind = vacancies_kind(vacancies, slot);
        if (!kind)
            continue;
        uint64_t others = kind->room->barred & ~bit;
        vacancies_bar(vacancies, slot, accepts(context, slot) ? others : others | bit);
    }
}

uint64_t sieve_bit(const struct sieve *sieve, uint64_t filter)
{
    for (size_t i = 0; filter && i < SIEVE_FILTERS; i++)
        if (sieve->filters[i].filter == filter)
            return UINT64_C(1) << i;
    return 0;
}
