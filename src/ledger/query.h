/* What a report is asked for. Its keys are the same as flags, over RPC and over HTTP. */
#pragma once

#include "base/error.h"
#include "ledger/calendar.h"
#include "ledger/payer.h"

enum {
    QUERY_MAX_DIMENSIONS = 8,
    QUERY_USUAL_LIMIT = 1000,
    QUERY_MAX_LIMIT = 10000,
};

enum dimension_kind {
    DIMENSION_CONSUMER,
    DIMENSION_USER,
    DIMENSION_GROUP,
    DIMENSION_MODEL,
    DIMENSION_LABEL,
    DIMENSION_PERIOD,
};

struct dimension {
    enum dimension_kind kind;
    struct slice name;  /* as it was written, which is its key in a row */
    struct slice label; /* the key of one */
};

struct usage_query {
    struct dimension by[QUERY_MAX_DIMENSIONS];
    size_t dimension_count;
    bool has_period;
    enum period period;
    int64_t first_day;
    int64_t last_day;
    struct slice consumer; /* the top of a subtree, with no final slash; so the root is empty */
    /* For a page of attempts. */
    int64_t after_job;
    int64_t after_attempt;
    int64_t limit;
};

/* From a map of strings: by, since, until, consumer, after, limit. The query borrows from it. */
bool usage_query_read(struct usage_query *query, struct slice params, int64_t now_ms,
                      struct error *error);

bool usage_query_selects(const struct usage_query *query, const struct payer *payer);

/* Empty if the payer has none. Precondition: it is not the period. */
struct slice dimension_of(const struct dimension *dimension, const struct payer *payer);
