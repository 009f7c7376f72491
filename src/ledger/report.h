/* Reports from the ledger, as maps one after another. Running attempts count up to `now_ms`. */
#pragma once

#include "ledger/ledger.h"
#include "ledger/query.h"

enum {
    REPORT_MAX_ROWS = 250000
};

/* A row for each combination of the query's dimensions that has any use, in their order. `total`
 * gets the sum of them all. Fails if there would be too many. */
bool report_totals(const struct ledger *ledger, const struct usage_query *query, int64_t now_ms,
                   struct buffer *rows, struct buffer *total, struct error *error);

/* A page of the attempts that ran on the query's days, each with what it used on those days. */
void report_attempts(const struct ledger *ledger, const struct usage_query *query, int64_t now_ms,
                     struct buffer *rows);
