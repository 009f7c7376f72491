/* Turns one ELIM's pairs into typed values. A pair that cannot be used is logged once and skipped,
 * and the rest of its record stands. */
#pragma once

#include "base/arena.h"
#include "base/map.h"
#include "sense/merge.h"
#include "wire/elim.h"

/* It outlives the ELIM's restarts, and so do its limits. */
struct elim_values {
    const char *path;
    const struct schema *schema;
    struct merge_source source;
    struct map parts;
    struct map logged_names;
    struct arena arena;
};

void elim_values_init(struct elim_values *values, const char *path, const struct schema *schema,
                      struct merge *merge);
void elim_values_free(struct elim_values *values);

/* Reports the record that the parser has just completed. */
void elim_values_report(struct elim_values *values, const struct elim_parser *parser,
                        int64_t now_ms);
