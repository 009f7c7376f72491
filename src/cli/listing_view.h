/* Shows entities and resources, given as in ontology/listing.h, as JSON or in tables. */
#pragma once

#include "cli/invocation.h"
#include "cli/print.h"

struct listing_view {
    const struct invocation *invocation;
    struct slice schema;
    ARRAY(struct listing_column) columns;
    struct table table;
    size_t count;
};

/* `schema` holds every resource's map, and is not needed for JSON. The columns are those of
 * --columns, or else the usual ones and those that the query's summary mentions. The slices must
 * outlive the view, which is to be ended even if this fails. */
bool listing_view_begin(struct listing_view *view, const struct invocation *invocation,
                        const char *usual_columns, struct slice schema, struct slice summary,
                        struct error *error);

/* Any number of entities, one after another. */
void listing_view_add(struct listing_view *view, struct slice entities);
void listing_view_end(struct listing_view *view, bool print);

void listing_view_schema(const struct invocation *invocation, struct slice schema);
