/* Remembers which slots the common filters bar, as one bit for each filter in each slot's room.
 *
 * It serves only to weigh waste, so it may be out of date: the caller checks filters itself. A
 * filter that has been seen only a few times, such as a job's pin to one host, gets no bit. */
#pragma once

#include "place/vacancies.h"

struct sieve_filter {
    uint64_t filter; /* 0 if the place is unused */
    uint64_t requests;
    uint64_t last_seen;
    uint32_t slots_asked; /* all below this have been asked about once */
    uint32_t cursor;      /* the next to ask about again */
};

/* Zeroed, it is empty. */
struct sieve {
    struct sieve_filter filters[WASTE_FILTERS]; /* by bit */
    uint64_t requests;
};

/* Counts a request that has a filter, and asks about the slots that are new to it and a few more.
 */
void sieve_observe(struct sieve *sieve, struct vacancies *vacancies, uint64_t filter,
                   bool (*accepts)(void *context, uint32_t slot), void *context);

/* 0 if the filter has none. */
uint32_t sieve_bit(const struct sieve *sieve, uint64_t filter);
