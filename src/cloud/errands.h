/* Runs of providers' scripts. All but a purchase are safe to repeat. */
#pragma once

#include "cloud/estate.h"

enum errand_kind {
    ERRAND_TEMPLATES,
    ERRAND_PURCHASE,
    ERRAND_STATUS,
    ERRAND_RETURN,
    ERRAND_NOTICES,
    ERRAND_JOIN, /* which is no part of HostFactory's contract */
};

struct errand {
    enum errand_kind kind;
    char *provider;
    int64_t subject;  /* a purchase's order; or the id of the first rental that it concerns, or 0 */
    char *request_id; /* whose status it asks */
    ARRAY(int64_t) returned;
    struct buffer input;
    bool is_first_try; /* of a purchase that no earlier broker can have begun */
    void *runner;      /* its owner's; NULL until that has taken it up */
};

struct errand_outcome {
    enum {
        ERRAND_EXITED,
        ERRAND_UNSTARTED, /* `log` says why */
        ERRAND_OVERDUE,   /* only a purchase goes on, and may have another outcome */
        ERRAND_VANISHED,  /* it was killed, or there is no trace of it here */
    } how;
    int64_t status;
    struct slice output;
    struct slice log; /* its standard error */
};

/* Such as "requestMachines". */
const char *errand_script(enum errand_kind kind);
void errand_destroy(struct errand *errand);

/* Adds those that are due to the estate's. */
void errands_plan(struct estate *estate);

/* Takes in how one has gone. Returns false if it goes on; otherwise it has been destroyed. */
bool errands_answer(struct estate *estate, struct errand *errand,
                    const struct errand_outcome *outcome);

/* An administrator's word on an order or a machine that its provider does not account for: that the
 * order has this id or, with NULL, that nothing of it is left. */
bool errands_settle(struct estate *estate, int64_t id, const char *request_id, struct error *error);
