/* Resource requirement strings, compiled and type-checked. A compiled resReq is immutable, belongs
 * to a schema, and works on any ontology of that schema from any thread. */
#pragma once

#include "ontology/ontology.h"

enum {
    RESREQ_MAX_BYTES = 8192,
    RESREQ_MAX_DEPTH = 64,
};

/* A value that takes the place of the ontology's during one evaluation. */
struct resreq_override {
    resource_id resource;
    struct value value;
};

struct resreq_subject {
    const struct ontology *ontology;
    struct entity entity;
    const struct resreq_override *overrides;
    size_t override_count;
};

struct value resreq_subject_get(const struct resreq_subject *subject, resource_id resource);

/* The ontology gives the schema, and the hosts that a lone word may name. On failure *offset is the
 * byte of `text` at fault. The empty string selects everything. */
struct resreq *resreq_compile(struct slice text, const struct ontology *ontology, size_t *offset,
                              struct error *error);
void resreq_destroy(struct resreq *resreq);

/* Appends two lines to the message: the text near `offset`, and a caret under it. */
void resreq_show_fault(struct slice text, size_t offset, struct error *error);

/* Whether `select` is true, rather than false or unknown. A compound or alternative resReq
 * selects what any of its terms does. */
bool resreq_selects(const struct resreq *resreq, const struct resreq_subject *subject);

/* False only if `select` cannot become true whatever the dynamic values turn to. */
bool resreq_could_select(const struct resreq *resreq, const struct resreq_subject *subject);

bool resreq_has_order(const struct resreq *resreq);

/* Negative if `order` puts a first, positive if b, zero for a tie. Names are not compared. */
int resreq_compare(const struct resreq *resreq, const struct resreq_subject *a,
                   const struct resreq_subject *b);

/* The resources that `select` and `order` read, each once, in order of appearance. */
const resource_id *resreq_resources(const struct resreq *resreq, size_t *count);

/* The name of the first section that was checked but neither selects nor orders ("rusage", "span",
 * "same", "cu", "affinity", "compound"), or NULL. */
const char *resreq_other_section(const struct resreq *resreq);

/* The rows of the present entities that are selected, best first, with names breaking the last
 * tie. The caller frees the array. */
uint32_t *resreq_query(const struct resreq *resreq, const struct ontology *ontology,
                       enum entity_kind kind, size_t *count);
