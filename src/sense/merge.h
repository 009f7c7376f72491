/* Decides which of several sources speaks for each value, and tells a sink of the outcome.
 *
 * The source of highest rank wins, and among equals the one that reported last. When it withdraws,
 * the next takes its place. Changes gather until merge_flush, so the sink hears once of a value
 * however often it was reported. Times are milliseconds on any one clock. */
#pragma once

#include "base/list.h"
#include "ontology/reading.h"

#define MERGE_NEVER INT64_MAX

enum merge_rank {
    MERGE_EXPORTER,
    MERGE_BUILT_IN,
    MERGE_ELIM,
};

/* The caller owns it, and must not move it while it has claims. */
struct merge_source {
    struct merge *merge;
    enum merge_rank rank;
    struct list claims;
};

/* The sink may call nothing here but merge_replay. */
struct merge *merge_create(struct reading_sink sink);

/* Tells the sink nothing. No source may be used afterwards. */
void merge_destroy(struct merge *merge);

void merge_source_init(struct merge_source *source, struct merge *merge, enum merge_rank rank);

/* Copies the reading. An unknown value withdraws this source's earlier one. */
void merge_report(struct merge_source *source, const struct reading *reading, int64_t expires_ms);

/* Withdraws all that the source has reported. */
void merge_withdraw(struct merge_source *source);

/* No value expires before this time, which may be MERGE_NEVER. */
int64_t merge_next_expiry_ms(const struct merge *merge);

/* Withdraws the values whose time has come. */
void merge_expire(struct merge *merge, int64_t now_ms);

/* Gives the sink what has changed, or has turned stale or fresh. */
void merge_flush(struct merge *merge);

/* Gives the sink every value as of the last flush, in order of first arrival. */
void merge_replay(const struct merge *merge);
