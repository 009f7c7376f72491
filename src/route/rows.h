/* A set of instances, by row. Zeroed, it is empty. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/array.h"

struct route_rows {
    ARRAY(uint64_t) words;
};

/* Declares `row`, each member in rising order. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a declarator */
#define ROUTE_ROWS_EACH(row, rows) for (uint32_t row = 0; route_rows_seek(rows, &row); row++)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline bool route_rows_has(const struct route_rows *rows, uint32_t row)
{
    return row / 64 < rows->words.count && (rows->words.items[row / 64] >> row % 64 & 1);
}

/* Moves `row` up to the first member that is not below it. False if there is none. */
bool route_rows_seek(const struct route_rows *rows, uint32_t *row);

void route_rows_add(struct route_rows *rows, uint32_t row);
void route_rows_add_all(struct route_rows *rows, const struct route_rows *more);

/* Leaves it empty. */
static inline void route_rows_free(struct route_rows *rows)
{
    ARRAY_FREE(&rows->words);
}
