/* A prompt's tokens as a chain of hashes, one for each token, so that one chain serves engines of
 * any block size. A block is known by the hash at its last token. */
#pragma once

#include <stdint.h>

#include "base/slice.h"

enum {
    EXACT_PROMPT_MAX_TOKENS = 1 << 20, /* later ones are counted, but never match */
};

struct exact_prompt {
    size_t token_count;
    size_t hash_count;
    uint64_t *hashes;
};

/* `tokens` is a JSON array of token ids. `salt` is the text of `cache_salt` with its escapes
 * decoded, or empty. False, with the prompt zeroed, if the array holds anything else. */
bool exact_prompt_read(struct exact_prompt *prompt, struct slice tokens, struct slice salt);

/* A zeroed prompt may be freed. */
void exact_prompt_free(struct exact_prompt *prompt);

/* The chain before the first token. */
uint64_t exact_chain_start(struct slice salt);

static inline uint64_t exact_chain_add(uint64_t chain, uint64_t token)
{
    uint64_t hash = (chain ^ (token + 1)) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 32;
}
