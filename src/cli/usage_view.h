/* Rows of usage, for people and for spreadsheets. */
#pragma once

#include "cli/print.h"
#include "ledger/query.h"

/* Columns that are empty in every row are left out. Precondition: there is a row. */
void usage_view_print_totals(const struct usage_query *query, struct slice rows,
                             struct slice total);

/* Adds a page of attempts to a table, which may be zeroed. */
void usage_view_add_attempts(struct table *table, struct slice rows);

/* The query is NULL for attempts. */
void usage_view_print_csv_head(const struct usage_query *query);
void usage_view_print_csv(const struct usage_query *query, struct slice rows);
