/* The broker: it owns the ontology, the scheduler and the store, and answers every call. */
#pragma once

#include <uv.h>

#include "broker/revisions.h"
#include "config/source.h"

/* What these point at must outlive the broker. */
struct broker_options {
    const struct config *config;
    const char *state_dir; /* which the caller has locked */
    int listener;          /* a listening TCP socket, which the broker closes */
    bool root_token;       /* the token may submit jobs even if they would run as root */
    /* Called, more than once, when an agent or gateway has said all that it knows. */
    void (*joined)(void *context, const char *role);
    void *context;
    struct config_source source;
    struct revisions *revisions; /* `config` is the newest; the broker stores them and adds more */
};

struct broker *broker_start(uv_loop_t *loop, const struct broker_options *options,
                            struct error *error);

/* Jobs run on, and the next broker adopts them. */
void broker_stop(struct broker *broker);
