/* Remembers which slots the commonest filters bar, as one bit for each filter in each slot's room.
 *
 * It serves only to weigh waste, so it may be out of date: the caller checks filters itself. */
#pragma once

#include "place/vacancies.h"

enum {
    SIEVE_FILTERS = 64
};

struct sieve_filter {
    uint64_t filter; /* 0 if the bit is unused */
    uint64_t last_seen;
    uint64_t arrivals_known;
    uint32_t cursor; /* the next slot to ask about again */
};

/* Zeroed, it is empty. */
struct sieve {
    struct sieve_filter filters[SIEVE_FILTERS];
    uint64_t requests;
    uint64_t arrivals; /* the owner counts here each slot that comes into use */
};

/* Counts a request that has a filter, and asks about some slots or all. */
void sieve_observe(struct sieve *sieve, struct vacancies *vacancies, uint64_t filter,
                   bool (*accepts)(void *context, uint32_t slot), void *context);

/* 0 if nothing is known of the filter. */
uint64_t sieve_bit(const struct sieve *sieve, uint64_t filter);
