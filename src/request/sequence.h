/* The order of requests that come together, and whose `after` may name one another. */
#pragma once

#include "request/request.h"

struct sequence_step {
    const struct request *request;
    ARRAY(size_t) before;    /* the steps that it comes after */
    ARRAY(struct slice) ids; /* the rest of its `after`: ids of earlier work, in the request */
};

/* A zeroed one is empty. */
struct sequence {
    ARRAY(struct sequence_step) steps; /* as they were added */
    ARRAY(size_t) order;               /* the same, but with each behind all that it comes after */
    size_t culprit;                    /* the step that an error is about */
};

/* The request must last as long as the sequence. */
void sequence_add(struct sequence *sequence, const struct request *request);

/* Fails on a name that is unknown or ambiguous, and on a cycle. Takes linear time. */
bool sequence_settle(struct sequence *sequence, bool allows_ids, struct error *error);

void sequence_free(struct sequence *sequence);
