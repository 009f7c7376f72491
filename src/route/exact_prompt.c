#include "route/exact_prompt.h"

#include "base/array.h"
#include "route/prompt.h"

uint64_t exact_chain_start(struct slice salt)
{
    return route_hash(0, salt.size ? salt : SLICE(""));
}

static const char *skip_space(const char *at, const char *end)
{
    while (at < end && (*at == ' ' || *at == '\n' || *at == '\t' || *at == '\r'))
        at++;
    return at;
}

/* Returns what follows the number and the space around it, or NULL. */
static const char *read_token(const char *at, const char *end, uint64_t *token)
{
    const char *first = at = skip_space(at, end);
    for (*token = 0; at < end && *at >= '0' && *at <= '9' && *token <= UINT32_MAX; at++)
        *token = *token * 10 + (uint64_t)(*at - '0');
    return at > first && *token <= UINT32_MAX ? skip_space(at, end) : NULL;
}

bool exact_prompt_read(struct exact_prompt *prompt, struct slice tokens, struct slice salt)
{
    *prompt = (struct exact_prompt){0};
    tokens = slice_trim(tokens);
    if (!slice_starts_with(tokens, "[") || !slice_ends_with(tokens, "]"))
        return false;
    const char *at = tokens.data, *end = at + tokens.size - 1;
    if (skip_space(at + 1, end) == end)
        return true;

    ARRAY(uint64_t) hashes = {0};
    size_t count = 0;
    for (uint64_t chain = exact_chain_start(salt), token; at < end; count++) {
        at = read_token(at + 1, end, &token);
        if (!at || (at < end && *at != ',')) {
            ARRAY_FREE(&hashes);
            return false;
        }
        chain = exact_chain_add(chain, token);
        if (count < EXACT_PROMPT_MAX_TOKENS)
            ARRAY_PUSH(&hashes, chain);
    }
    *prompt = (struct exact_prompt){count, hashes.count, hashes.items};
    return true;
}

void exact_prompt_free(struct exact_prompt *prompt)
{
    free(prompt->hashes);
    *prompt = (struct exact_prompt){0};
}
