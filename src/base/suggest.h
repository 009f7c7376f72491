/* Finds what a mistyped word was meant to be. Set `word`, zero the rest, and offer each name. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

struct suggestion {
    struct slice word;
    const char *best; /* NULL while no name is near enough */
    size_t distance;
};

void suggest_offer(struct suggestion *suggestion, const char *name);

/* Appends "; did you mean 'NAME'?" and returns true, if a name was near enough. */
bool suggest_append(const struct suggestion *suggestion, struct error *error);
