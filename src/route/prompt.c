#include "route/prompt.h"

#include <xxhash.h>

enum {
    LEAST_BLOCK_BYTES = 256,
    BLOCK_GROWTH = 32, /* a block is this fraction of what precedes it */
};

/* XXH3 with a seed derives a whole secret for each long input, so the chain is mixed in after. */
uint64_t route_hash(uint64_t chain, struct slice bytes)
{
    uint64_t hash = (chain * UINT64_C(0x9E3779B97F4A7C15)) ^ XXH3_64bits(bytes.data, bytes.size);
    return hash ^ hash >> 29;
}

void route_prompt_hash(struct route_prompt *prompt, const struct route_body *body,
                       struct slice model)
{
    uint64_t chain = route_hash(0, model);
    if (body->salt.size)
        chain = route_hash(chain, body->salt);
    size_t offset = 0;
    prompt->size = prompt->count = 0;
    for (enum route_part part = 0; part < ROUTE_PART_COUNT; part++) {
        struct slice rest = body->parts[part];
        prompt->size += rest.size;
        while (rest.size && prompt->count < ROUTE_PROMPT_MAX_BLOCKS) {
            size_t size = offset / BLOCK_GROWTH;
            size = size > LEAST_BLOCK_BYTES ? size : LEAST_BLOCK_BYTES;
            /* The talk's end will differ once it has gone on, but the other parts are complete. */
            if (size > rest.size && part == ROUTE_PART_TALK)
                break;
            size = size < rest.size ? size : rest.size;
            chain = route_hash(chain, (struct slice){rest.data, size});
            rest = slice_skip(rest, size);
            offset += size;
            prompt->ends[prompt->count] = (uint32_t)offset;
            prompt->hashes[prompt->count++] = chain;
        }
    }
}
