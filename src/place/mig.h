/* A card in MIG mode. Only its instances are given out, each to one member. To the ledgers an
 * instance is a slice of the card, of the size that its profile names. */
#pragma once

#include "place/fleet.h"

enum {
    MIG_NAME_SIZE = 32,
    MIG_MOST_PROFILES = 24,
};

struct mig_instance {
    char profile[MIG_NAME_SIZE]; /* empty if there is none in this slot */
    struct entity entity;
    bool is_foreign;
};

struct mig_card {
    struct mig_instance instances[LAYOUT_MIG_SLOTS];
    struct mig_offer {
        char profile[MIG_NAME_SIZE];
        int64_t count;
    } offers[MIG_MOST_PROFILES]; /* none unless it may be repartitioned */
    /* See schedule/repartition.h. While it is being divided anew, this has the profiles. */
    char plan[LAYOUT_MIG_SLOTS * MIG_NAME_SIZE];
    int64_t planned_at_ms;
    int64_t had; /* of its first profile then, which is fewer than it will have */
};

/* As `instances` of a gpu_share has it. */
static inline uint32_t mig_bit(unsigned slot)
{
    return UINT32_C(1) << 4 * slot;
}

/* Precondition: the share is of an instance. */
static inline unsigned mig_slot(const struct gpu_share *share)
{
    return (unsigned)__builtin_ctz(share->instances) / 4;
}

static inline bool mig_is_taken(uint32_t taken, unsigned slot)
{
    return taken >> 4 * slot & 0xF;
}

/* Of a name such as 3g.40gb, or 1c.3g.40gb for a part of that; 0 if it is no such name. */
int64_t mig_profile_bytes(const char *profile);

/* For fleet_read(), once the host's GPUs have been read. Returns when to read them again. */
int64_t mig_read(struct fleet *fleet, struct machine *machine, int64_t now_ms);

/* Sets `gpu_mig_available`. */
void mig_show(struct fleet *fleet, const struct machine *machine);

/* The bits of its instances of that profile that could be given out, other than those taken. */
uint32_t mig_find(const struct mig_card *card, uint32_t taken, const char *profile);

/* How many of them it has; and how many it could be given. */
int64_t mig_count(const struct mig_card *card, const char *profile);
int64_t mig_offers(const struct mig_card *card, const char *profile);

/* Whether the GPU is still divided as it was when that share was chosen. */
bool mig_admits(const struct machine_gpu *gpu, const struct gpu_share *share);
