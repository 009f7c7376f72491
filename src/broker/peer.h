/* The broker's RPC connections: commands, agents and gateways. */
#pragma once

#include "auth/principal.h"
#include "broker/state.h"
#include "net/rpc.h"

enum peer_role {
    PEER_CLIENT,
    PEER_AGENT,
    PEER_GATEWAY,
};

struct peer {
    struct broker *broker;
    struct list link;
    struct rpc *rpc;
    bool local;
    uid_t user; /* if local */
    struct principal principal;
    enum peer_role role;
    struct machine *machine;    /* an agent's */
    ARRAY(bool) instance_marks; /* see broker/entities.c */
};

/* Each takes over a connection to the local socket, or to the TCP port. */
void peer_accept_local(void *broker, int fd);
void peer_accept_remote(void *broker, int fd, struct slice preface);

void peer_close_all(struct broker *broker, const char *why);

/* The connection to a machine's registered agent, or NULL. */
struct rpc *peer_of_agent(const struct broker *broker, const struct machine *machine);
