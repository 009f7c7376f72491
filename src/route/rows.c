#include "route/rows.h"

bool route_rows_seek(const struct route_rows *rows, uint32_t *row)
{
    for (; *row / 64 < rows->words.count; *row = (*row / 64 + 1) * 64) {
        uint64_t rest = rows->words.items[*row / 64] >> *row % 64;
        if (rest) {
            *row += (uint32_t)__builtin_ctzll(rest);
            return true;
        }
    }
    return false;
}

static void add_word(struct route_rows *rows, size_t index, uint64_t word)
{
    while (rows->words.count <= index)
        ARRAY_PUSH(&rows->words, 0);
    rows->words.items[index] |= word;
}

void route_rows_add(struct route_rows *rows, uint32_t row)
{
    add_word(rows, row / 64, UINT64_C(1) << row % 64);
}

void route_rows_add_all(struct route_rows *rows, const struct route_rows *more)
{
    for (size_t i = 0; i < more->words.count; i++)
        add_word(rows, i, more->words.items[i]);
}
