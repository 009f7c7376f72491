#include "ontology/resreq_program.h"

/* The first key and the name settle most comparisons, so they are looked up once. */
struct candidate {
    double rank;
    const char *name;
    uint32_t row;
};

struct query {
    const struct resreq *resreq;
    const struct ontology *ontology;
    enum entity_kind kind;
};

static int compare_candidates(const void *first, const void *second, void *context)
{
    const struct candidate *a = first;
    const struct candidate *b = second;
    const struct query *query = context;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    int order = 0;
    if (query->resreq->order.count > 1) {
        struct resreq_subject subject_a = {query->ontology, {query->kind, a->row}};
        struct resreq_subject subject_b = {query->ontology, {query->kind, b->row}};
        order = resreq_compare(query->resreq, &subject_a, &subject_b);
    }
    return order ? order : strcmp(a->name, b->name);
}

uint32_t *resreq_query(const struct resreq *resreq, const struct ontology *ontology,
                       enum entity_kind kind, size_t *count)
{
    ARRAY(struct candidate) candidates = {0};
    for (uint32_t row = 0; row < ontology_count(ontology, kind); row++) {
        struct resreq_subject subject = {ontology, {kind, row}};
        if (!ontology_is_present(ontology, subject.entity) || !resreq_selects(resreq, &subject))
            continue;
        double rank = resreq->order.count ? resreq_rank(resreq->order.items[0], &subject) : 0;
        ARRAY_PUSH(&candidates,
                   (struct candidate){rank, ontology_name(ontology, subject.entity), row});
    }
    *count = candidates.count;
    if (*count) {
        qsort_r(candidates.items, *count, sizeof(*candidates.items), compare_candidates,
                &(struct query){resreq, ontology, kind});
    }
    uint32_t *rows = memory_zeroed(*count, sizeof(*rows));
    for (size_t i = 0; i < *count; i++)
        rows[i] = candidates.items[i].row;
    ARRAY_FREE(&candidates);
    return rows;
}
