/* Output for people and for scripts. Users' text cannot carry control characters to a terminal. */
#pragma once

#include "base/buffer.h"

/* A message on standard error, after "tutti: " unless it starts with FILE:LINE:COLUMN. */
__attribute__((format(printf, 1, 2))) void print_notice(const char *format, ...);

/* One MessagePack value as a line of JSON. */
void print_json(struct slice value);

/* Values, one after another, as a JSON array with one on each line. */
void print_json_list(struct slice values);

/* The same in parts: pass one counter, from 0, to each call, and then its value to the end. */
void print_json_items(struct slice values, size_t *count);
void print_json_end(size_t count);

/* Appends seconds since the epoch as a local date and time. */
void print_format_time(struct buffer *out, double seconds);

/* Columns as wide as their widest cell. Fill the cells row by row; a zeroed table is empty. */
struct table {
    size_t columns;
    struct buffer text; /* the cells, each ending in NUL */
};

void table_add(struct table *table, struct slice cell);
__attribute__((format(printf, 2, 3))) void table_addf(struct table *table, const char *format, ...);

/* Adds what `cell` holds, or "-" if it is empty, and empties it. */
void table_take(struct table *table, struct buffer *cell);

/* Prints the table and frees it. */
void table_print(struct table *table);

/* A table whose columns are keys of the rows, as "HEADING=key,...". Times are known by their keys.
 */
void print_rows(struct slice rows, const char *columns);
