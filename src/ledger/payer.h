/* Whom something is charged to. Each distinct payer, and each string, is kept once. */
#pragma once

#include "base/arena.h"
#include "base/map.h"

/* What does not apply is NULL: jobs have no model, and tokens only a consumer and a model. */
struct payer {
    const char *consumer;
    const char *user;
    const char *labels; /* see request/labels.h */
    const char *group;
    const char *model;
    size_t index; /* from 0, in order of arrival */
};

/* Zeroed, it is empty. */
struct payers {
    struct arena arena;
    struct map texts;
    struct map all;
};

void payers_free(struct payers *payers);

/* The one copy of a text, or NULL for an empty one. */
const char *payers_text(struct payers *payers, struct slice text);

/* The one copy of a payer whose strings came from payers_text(). */
const struct payer *payers_find(struct payers *payers, const struct payer *like);

/* The same for a job's, from the stored values. NULL if they are malformed. */
const struct payer *payers_decode(struct payers *payers, struct slice consumer, struct slice user,
                                  struct slice group, struct slice labels);
