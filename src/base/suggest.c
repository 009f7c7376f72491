#include "base/suggest.h"

#include <ctype.h>

enum {
    LONGEST_WORD = 63
};

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static bool same(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Optimal string alignment: insertions, deletions, changes and swaps of neighbours cost one. */
static size_t edit_distance(struct slice a, struct slice b)
{
    unsigned char cost[LONGEST_WORD + 1][LONGEST_WORD + 1];
    for (size_t i = 0; i <= a.size; i++) {
        for (size_t j = 0; j <= b.size; j++) {
            size_t best = i + j;
            if (i && j) {
                best = least(least(cost[i - 1][j], cost[i][j - 1]) + 1,
                             cost[i - 1][j - 1] + !same(a.data[i - 1], b.data[j - 1]));
            }
            if (i > 1 && j > 1 && same(a.data[i - 1], b.data[j - 2]) &&
                same(a.data[i - 2], b.data[j - 1]))
                best = least(best, cost[i - 2][j - 2] + 1U);
            cost[i][j] = (unsigned char)best;
        }
    }
    return cost[a.size][b.size];
}

void suggest_offer(struct suggestion *suggestion, const char *name)
{
    struct slice word = suggestion->word;
    struct slice candidate = slice_of(name);
    if (word.size > LONGEST_WORD || candidate.size > LONGEST_WORD)
        return;
    size_t allowed = (word.size + 2) / 3;
    size_t distance = edit_distance(word, candidate);
    size_t shared = least(word.size, candidate.size);
    /* "memory" for "mem": further than any typing error, but still worth saying. */
    if (distance > allowed && shared >= 3 && memcmp(word.data, name, shared) == 0)
        allowed = distance;
    if (distance <= allowed && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = name;
        suggestion->distance = distance;
    }
}

bool suggest_append(const struct suggestion *suggestion, struct error *error)
{
    if (suggestion->best)
        error_append(error, "; did you mean '%s'?", suggestion->best);
    return suggestion->best != NULL;
}
