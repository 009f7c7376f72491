/* Quantities of what consumers share: bytes of memory, and thousandths of GPUs and CPUs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

enum asset {
    ASSET_GPU,
    ASSET_CPU,
    ASSET_MEM,
    ASSET_COUNT,
};

/* No capacity or stated amount is larger, so a sum of three cannot overflow. */
#define ASSETS_MOST (INT64_C(1) << 61)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator */
#define ASSET_EACH(each) for (enum asset each = 0; each < ASSET_COUNT; each++)

/* A set of assets is an unsigned with these bits. */
#define ASSET_BIT(asset) (1U << (asset))

struct assets {
    int64_t of[ASSET_COUNT];
};

static inline void assets_add(struct assets *sum, const struct assets *part, int64_t times)
{
    ASSET_EACH (asset)
        sum->of[asset] += times * part->of[asset];
}

/* The set of those that it has any of. */
static inline unsigned assets_present(const struct assets *assets)
{
    unsigned set = 0;
    ASSET_EACH (asset)
        set |= (unsigned)(assets->of[asset] > 0) << asset;
    return set;
}

/* What work of this size is mainly judged by: its devices, or if it has none its CPUs. */
static inline enum asset assets_mainstay(const struct assets *size)
{
    return size->of[ASSET_GPU] ? ASSET_GPU : ASSET_CPU;
}

/* Its largest part of any asset of the whole. */
static inline double assets_dominant_share(const struct assets *part, const struct assets *whole)
{
    double most = 0;
    ASSET_EACH (asset) {
        double share = whole->of[asset] ? (double)part->of[asset] / (double)whole->of[asset] : 0;
        most = share > most ? share : most;
    }
    return most;
}

/* "gpu", "cpu" or "mem". */
const char *asset_name(enum asset asset);

/* Appends those in the set: "8 gpu, 64GiB mem". */
void assets_format(struct buffer *out, const struct assets *assets, unsigned set);
