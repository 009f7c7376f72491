/* A shim's PMI-1 server, by which its member's MPI library finds the other ranks.
 *
 *     member ---PMI_FD---> its shim ---> the hub, in rank 0's shim <--- other shims <--- members
 *
 * For a member that speaks PMIx, a server of its host takes its place (exec/pmix_door.h). Nothing
 * dials, nor listens for other shims, until the member first speaks. No agent or broker takes part,
 * so they may come and go. */
#pragma once

#include <poll.h>
#include <stdint.h>

#include "base/buffer.h"
#include "exec/cell.h"

enum {
    PMI_POLLED = 5
};

/* What the shim has to act on. The texts last until the next call. */
struct pmi_news {
    struct slice output; /* lines that the member's MPI has for its standard error */
    const char *notice;  /* for the member's stderr, or NULL */
    const char *failure; /* NULL, or why the member must be killed: a phrase that follows "it" */
    int exit_code;       /* of that failure */
};

/* NULL, with errno 0, if the order has no `pmi`. The cell must outlive it. */
struct pmi *pmi_create(const struct cell *cell);

/* This and the rest take NULL. */
void pmi_destroy(struct pmi *pmi);

/* In the child that will be the member: keeps its descriptors open across exec, and appends a map
 * of the variables that name them. */
void pmi_bequeath(const struct pmi *pmi, struct buffer *variables);

/* In the shim, once there is such a child. */
void pmi_close_bequest(struct pmi *pmi);

/* Fills in what to poll, and returns by when, on the steady clock, to serve in any case. */
int64_t pmi_prepare(const struct pmi *pmi, struct pollfd polled[PMI_POLLED]);
struct pmi_news pmi_serve(struct pmi *pmi, const struct pollfd polled[PMI_POLLED]);

/* Whether the shim has started a PMIx server, and whether this process is one. Such a child is no
 * part of the member, and may outlive it. */
bool pmi_has_servers(const struct pmi *pmi);
bool pmi_is_server(const struct pmi *pmi, const struct process *process);

/* Whether the member has begun to use MPI and has not finalized it. */
bool pmi_is_unfinished(const struct pmi *pmi);

/* Whether other ranks may still call on this shim. */
bool pmi_is_in_use(const struct pmi *pmi);
