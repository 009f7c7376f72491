/* Who a cluster's peers are, and when work goes to them. */
#pragma once

#include "base/array.h"
#include "ontology/resreq.h"

enum {
    OVERFLOW_MOST_PEERS = 64, /* so that a set of them is one word */
    OVERFLOW_PIN_DIGITS = 64,
};

struct peer_settings {
    const char *name;
    const char *address; /* of its brokers, with commas between */
    /* The two halves of its identity: who vouches for its brokers, and the key that they call
     * with. */
    char authority_pin[OVERFLOW_PIN_DIGITS + 1];
    char key_pin[OVERFLOW_PIN_DIGITS + 1];
    bool is_sent_work;
    int64_t most_jobs;             /* of ours, there at once */
    ARRAY(const char *) users;     /* whose work we take from it; "*" is anyone but root */
    ARRAY(const char *) consumers; /* under which that may run; with none, any */
};

/* For a service of tasks that has a twin at some peers. */
struct service_overflow {
    const char *name;
    int64_t backlog; /* of tasks that wait, from which it overflows */
    bool sends_sessions;
    bool sends_tasks;
};

struct overflow_settings {
    const char *name; /* of this cluster; NULL if it has no such section */
    ARRAY(struct peer_settings) peers;
    ARRAY(struct service_overflow) services;
    const char *tree_from; /* the peer that sets the consumer tree; or NULL */
    int64_t after_ms;      /* how long a job waits here first */
    int64_t patience_ms;   /* and how long there, before it comes home */
    int64_t lost_after_ms; /* 0 to wait for a silent peer for ever */
    struct resreq *resreq; /* which peers will do, and the best; or NULL */
};

/* NULL if there is none. */
static inline const struct peer_settings *overflow_find_peer(const struct overflow_settings *all,
                                                             struct slice name)
{
    ARRAY_EACH (peer, &all->peers) {
        if (slice_is(name, peer->name))
            return peer;
    }
    return NULL;
}
