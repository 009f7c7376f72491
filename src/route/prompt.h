/* A prompt as a chain of hashed blocks, so that two prompts share a hash exactly as far as they
 * share a beginning. It is made from the body's bytes, with no tokenizer, and all routing counts
 * work in those bytes.
 *
 * Blocks grow with their offset. A match is then found to within a thirtieth of its length, and a
 * long prompt costs few more blocks than a short one. */
#pragma once

#include <stdint.h>

#include "route/body.h"

enum {
    ROUTE_PROMPT_MAX_BLOCKS = 384, /* enough for the largest body */
    ROUTE_BYTES_PER_TOKEN = 4,     /* roughly, for what engines state in tokens */
};

struct route_prompt {
    size_t size;  /* with the tail that is too short to be a block */
    size_t count; /* of blocks */
    uint32_t ends[ROUTE_PROMPT_MAX_BLOCKS];
    uint64_t hashes[ROUTE_PROMPT_MAX_BLOCKS];
};

/* Prompts under different models or salts have no hash in common. */
void route_prompt_hash(struct route_prompt *prompt, const struct route_body *body,
                       struct slice model);

/* The size of its first `blocks` blocks. */
static inline size_t route_prompt_bytes(const struct route_prompt *prompt, size_t blocks)
{
    return blocks ? prompt->ends[blocks - 1] : 0;
}

/* Hashes `bytes` onto a chain, which may start from 0. */
uint64_t route_hash(uint64_t chain, struct slice bytes);
