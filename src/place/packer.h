/* Says where in a pool a member would leave the least that is of no use to the requests seen so
 * far.
 *
 * It knows hosts only as numbered slots, each with what is free there. Slots that are alike are
 * judged once, so a choice costs as much as there are kinds of vacancy, however many hosts. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What one member takes. */
struct pack_want {
    int64_t cpu_milli;
    int64_t mem_bytes;
    int64_t gpu_milli; /* whole GPUs, or less than one */
    uint64_t filter;   /* tells apart the sets of hosts that requests accept; 0 for all hosts */
};

struct pack_vacancy {
    int64_t cpu_milli;
    int64_t mem_bytes;
    const int16_t *gpu_milli; /* free in each GPU that could be given out, in any order */
    size_t gpu_count;
};

struct pack_fit {
    uint32_t slot;
    /* Lower is better. It is in GPUs, and slots mostly differ by less than one for each GPU taken.
     * Among equal wastes the tightest fit is a little lower. With little history it alone counts,
     * for up to 0.1. Work without GPUs costs 0.5 more where `gpu_count` is not 0. */
    double cost;
    int16_t gpu_free_milli; /* for a fraction: it goes on a GPU that has just this much free */
};

struct packer *packer_create(void);
void packer_destroy(struct packer *packer);

/* Says what a slot has free; NULL if it is out of use. Slots are numbered densely from 0. */
void packer_set(struct packer *packer, uint32_t slot, const struct pack_vacancy *vacancy);

/* Counts a request. If it has a filter, `accepts` may be called for any slot that is in use, during
 * this call. */
void packer_observe(struct packer *packer, const struct pack_want *want, int64_t members,
                    bool (*accepts)(void *context, uint32_t slot), void *context);

/* The cost of one member in a slot. False if it does not fit. */
bool packer_judge(struct packer *packer, const struct pack_want *want, uint32_t slot,
                  struct pack_fit *fit);

/* Lists the slots where one member fits, the cheapest first. The caller checks the filter.
 * Of equals, the lowest slot is first. Only packer_judge() may be called while a list is being
 * read. */
void packer_begin(struct packer *packer, const struct pack_want *want);
bool packer_next(struct packer *packer, struct pack_fit *fit);
