/* Tables of calls into libraries that are opened at run time. */
#pragma once

#include <stddef.h>

struct symbol {
    size_t offset; /* of its pointer in the table */
    const char *name;
};

/* Fills `table` from a library that dlopen() gave. Stops at the first symbol that is missing and
 * gives its name, with the cause in dlerror(); or else NULL. */
const char *symbols_bind(void *table, void *library, const struct symbol *symbols, size_t count);
