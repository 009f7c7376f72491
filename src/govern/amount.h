/* Amounts of what consumers share, as a policy states them. */
#pragma once

#include "base/array.h"
#include "base/buffer.h"
#include "ontology/schema.h"

/* An asset is one of these, or ASSET_RESOURCE plus the id of a consumable. */
enum {
    ASSET_GPU,
    ASSET_CPU,
    ASSET_MEM,
    ASSET_RESOURCE,
};

enum {
    AMOUNT_WHOLE_GROUP = 100000 /* 100%, in thousandths */
};

struct amount {
    uint32_t asset;
    bool is_percentage;    /* of the group */
    int64_t quantity;      /* bytes of memory, and thousandths of anything else; not negative */
    uint32_t line, column; /* where it was stated */
};

/* Each asset at most once. */
struct amounts {
    ARRAY(struct amount) list;
};

const struct amount *amounts_find(const struct amounts *amounts, uint32_t asset);

/* `gpu`, `cpu`, `mem` or the name of a consumable. */
bool amount_parse_asset(const struct schema *schema, struct slice name, uint32_t *asset,
                        struct error *error);

/* Reads the quantity of amount->asset: "0.5", "64GiB", "75%". */
bool amount_parse_quantity(const struct schema *schema, struct slice text, struct amount *amount,
                           struct error *error);

/* "8 gpu", "64GiB mem", "75% gpu". */
void amount_format(struct buffer *out, const struct schema *schema, const struct amount *amount);
