/* Sorts a packer's slots into kinds: the slots of a kind have just the same free, and pass the same
 * filters. A kind lives for as long as it has a slot. */
#pragma once

#include "base/array.h"
#include "base/list.h"
#include "base/map.h"
#include "place/packer.h"
#include "place/waste.h"

struct vacancy_kind {
    struct list link;      /* among the living, or the spare */
    uint64_t serial;       /* rises with each birth; 0 while spare */
    ARRAY(uint32_t) slots; /* a binary heap, with the lowest first */
    struct room_left *room;

    /* The packer's notes, whose stamps are 0 at birth. */
    uint64_t appraised_at;
    struct appraisal appraisal;
    uint64_t judged_at;
    struct pack_fit fit;
};

struct vacancy_slot {
    struct vacancy_kind *kind; /* NULL if it is out of use */
    uint32_t position;         /* in the kind's heap */
    uint32_t barred;           /* kept while it is out of use */
};

struct vacancies {
    ARRAY(struct vacancy_slot) slots;
    struct map by_room;
    struct list living; /* the oldest first */
    struct list spare;  /* kept, so that a stale pointer can be told by its serial */
    uint64_t births;
    struct room_left *draft;
    size_t draft_size;
};

void vacancies_init(struct vacancies *all);
void vacancies_free(struct vacancies *all);

/* NULL takes the slot out of use. */
void vacancies_set(struct vacancies *all, uint32_t slot, const struct pack_vacancy *vacancy);

/* Sets or clears a filter's bit. Precondition: the slot is in use. */
void vacancies_bar(struct vacancies *all, uint32_t slot, uint32_t bit, bool barred);

static inline struct vacancy_kind *vacancies_kind(const struct vacancies *all, uint32_t slot)
{
    return slot < all->slots.count ? all->slots.items[slot].kind : NULL;
}
