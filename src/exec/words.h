/* The arguments or the environment of a program that is about to be run. */
#pragma once

#include "base/array.h"
#include "base/slice.h"

/* A zeroed list is empty. Once it has a word, `all.items` ends with NULL. */
struct words {
    ARRAY(char *) all;
};

__attribute__((format(printf, 2, 3))) void words_add(struct words *words, const char *format, ...);

/* Each string of a MessagePack array. */
void words_add_array(struct words *words, struct slice array);

void words_free(struct words *words);
