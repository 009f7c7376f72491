/* Amounts of what consumers share, as a policy states them. */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "govern/assets.h"
#include "ontology/schema.h"

enum {
    AMOUNT_RESOURCE = ASSET_COUNT,
    AMOUNT_WHOLE_GROUP = 100000 /* 100%, in thousandths */
};

struct amount {
    uint32_t asset;        /* an enum asset, or AMOUNT_RESOURCE plus the id of a consumable */
    bool is_percentage;    /* of the group */
    int64_t quantity;      /* bytes of memory, and thousandths of anything else; not negative */
    uint32_t line, column; /* where it was stated */
};

/* Each asset at most once. */
struct amounts {
    ARRAY(struct amount) list;
};

const struct amount *amounts_find(const struct amounts *amounts, uint32_t asset);

/* Its quantity where 100% is `whole`, rounded down. */
static inline int64_t amount_of(const struct amount *amount, int64_t whole)
{
    return amount->is_percentage
               ? (int64_t)((__int128)whole * amount->quantity / AMOUNT_WHOLE_GROUP)
               : amount->quantity;
}

/* `gpu`, `cpu`, `mem` or the name of a consumable. */
bool amount_parse_asset(const struct schema *schema, struct slice name, uint32_t *asset,
                        struct error *error);

/* Reads the quantity of amount->asset: "0.5", "64GiB", "75%". */
bool amount_parse_quantity(const struct schema *schema, struct slice text, struct amount *amount,
                           struct error *error);

/* "8 gpu", "64GiB mem", "75% gpu". */
void amount_format(struct buffer *out, const struct schema *schema, const struct amount *amount);
