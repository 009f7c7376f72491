/* Entities and resources as MessagePack: the rows of `tutti hosts` and `tutti schema`, whether they
 * come from a broker or from a file. */
#pragma once

#include "base/buffer.h"
#include "ontology/ontology.h"

/* Unknown is nil. */
void listing_put_value(struct buffer *out, struct value value);

/* {name, values: {RESOURCE: VALUE}, ages: {RESOURCE: SECONDS}}. Unknown values are left out, and
 * only dynamic values that were reported have an age. */
void listing_put_entity(struct buffer *out, const struct ontology *ontology, struct entity entity,
                        int64_t now_ms);

/* A map for each resource, one after another. */
void listing_put_schema(struct buffer *out, const struct schema *schema);

/* An array of the same maps, for those that the site has declared; and declaring such an array. */
void listing_put_declared(struct buffer *out, const struct schema *schema);
void listing_declare_all(struct schema *schema, struct slice array);

/* The entities that a resReq selects, in its order. */
struct listing_query {
    uint32_t *rows;
    size_t count;
    struct buffer summary; /* {mentioned: [RESOURCE]}: what the resReq reads */
};

bool listing_query(struct listing_query *query, const struct ontology *ontology,
                   enum entity_kind kind, struct slice resreq, struct error *error);
void listing_query_free(struct listing_query *query);
