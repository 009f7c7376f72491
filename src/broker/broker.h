/* The broker: it owns the ontology, the scheduler and the store, and answers every call. */
#pragma once

#include <uv.h>

#include "broker/revisions.h"
#include "config/source.h"

/* What these point at must outlive the broker. */
struct broker_options {
    const struct config *config; /* the newest of `revisions` */
    struct revisions *revisions; /* the broker stores them, and adds more */
    struct config_source source;
    const struct store_settings *store;
    const struct broker_settings *settings;
    const char *state_dir; /* which the caller has locked */
    int listener;          /* a listening TCP socket, which the broker closes */
    const char *address;   /* HOST:PORT, at which other hosts reach that */
    const char *own_host;  /* the name of the agent in this process, or NULL */
    bool root_token;       /* tokens may run commands as root */
    bool is_insecure;      /* other hosts may call without TLS */

    /* Called, more than once, when a local agent or gateway has said all that it knows. */
    void (*joined)(void *context, const char *role);
    /* For a store that brokers share. This one has come to lead, and has put the store's revisions
     * in `revisions`; `files` are those that the newest names, or empty. What it gets replaces
     * `config`, which it has let go of. */
    const struct config *(*adopt)(void *context, struct slice files, struct error *error);
    /* It cannot go on, and is to be stopped. */
    void (*failed)(void *context, const struct error *error);
    void *context;
};

struct broker *broker_start(uv_loop_t *loop, const struct broker_options *options,
                            struct error *error);

/* Jobs run on, and the next broker adopts them. */
void broker_stop(struct broker *broker);
