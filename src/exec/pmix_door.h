/* Where a member's PMIx client knocks. It costs the shim one loopback socket until that happens.
 *
 * The first shim of a host to hear a knock starts the host's server (exec/pmix_server.h). Each
 * hands its member's connection to that, over a link on which the server then speaks PMI-1 for the
 * member. A member's second MPI program gets a second server. */
#pragma once

#include "base/array.h"
#include "exec/cell.h"
#include "exec/pmi_gang.h"
#include "exec/pmi_link.h"
#include "exec/process.h"
#include "wire/msgpack.h"

struct pmix_door {
    int listener;
    int port;
    int caller; /* or -1. While it is open, a client cannot take itself for a world of one */
    struct pmi_link link;
    unsigned programs;
    ARRAY(struct process) servers; /* that this shim has started */
};

/* The door must be closed even if this fails. */
bool pmix_door_open(struct pmix_door *door, struct error *error);

/* Call it once the member's processes have gone. It waits briefly for the server to clear up. */
void pmix_door_close(struct pmix_door *door);

/* Adds the variables that lead a client here. */
void pmix_door_describe(const struct pmix_door *door, const struct pmi_gang *gang,
                        struct msgpack_open variables);

/* A connection from a client that knows the gang's namespace, or -1. Others are hung up on. */
int pmix_door_accept(const struct pmix_door *door, const struct pmi_gang *gang);

/* Whether the last caller is still connected. */
bool pmix_door_has_caller(const struct pmix_door *door);

bool pmix_door_is_server(const struct pmix_door *door, const struct process *process);

/* Takes over the caller, in place of the last, and opens the link. */
bool pmix_door_admit(struct pmix_door *door, int caller, const struct pmi_gang *gang,
                     const struct cell *cell, struct error *error);

void pmix_door_drop_caller(struct pmix_door *door);
