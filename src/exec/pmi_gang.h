/* A gang as its shims know it, from the `pmi` of their orders, and how they reach its hub.
 *
 * The hub of a gang on one host is an abstract socket, which is no file and has no port. For one
 * that spans hosts it is a TCP port of rank 0's host. Either way each side proves that it has the
 * attempt's secret, which is never sent:
 *
 *     hub      cmd=challenge nonce=A
 *     shim     cmd=join rank=R nonce=B proof=HMAC("join R A")
 *     hub      cmd=welcome proof=HMAC("welcome R B") */
#pragma once

#include <stdint.h>

#include "auth/secret.h"

struct pmi_gang {
    int64_t job;
    int64_t rank;
    int64_t size;
    struct secret secret;
    struct slice host; /* empty for a gang on one host */
    int64_t port;
    struct slice local_ranks; /* those on this host, in order, with commas between */
    struct slice mapping;     /* only rank 0 has it; empty if it is too long for a value */
};

/* It points into the order. False if that has no `pmi`. */
bool pmi_gang_decode(struct pmi_gang *gang, struct slice launch);

struct secret pmi_gang_prove(const struct pmi_gang *gang, const char *step, int64_t rank,
                             struct slice nonce);

/* The folder in which the member's MPI keeps its files. It points into the order. */
struct slice pmi_gang_scratch(struct slice launch);

/* An abstract socket that only the gang can name, or -1 with errno. */
int pmi_gang_open_local(const struct pmi_gang *gang, const char *purpose, bool listening);

/* Each returns a socket that does not block, or -1. Dialling may be still under way; `turn` counts
 * the tries, so that each of the host's addresses gets some. ERROR_UNAVAILABLE is worth another. */
int pmi_gang_listen(const struct pmi_gang *gang, struct error *error);
int pmi_gang_dial(const struct pmi_gang *gang, unsigned turn, struct error *error);
