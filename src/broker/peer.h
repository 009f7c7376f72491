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

extern const char *const peer_role_names[];

/* A client is admitted as it greets, or never. An agent or a gateway is held, with no permissions,
 * until this broker leads. */
struct peer {
    struct broker *broker;
    struct list link;
    struct rpc *rpc;
    bool local;
    bool is_exposed; /* it is on another host, and has no TLS */
    uid_t user;      /* if local */
    struct principal principal;
    enum peer_role role;
    /* An agent's or a gateway's. */
    char *name;
    char release[32];
    bool is_joining; /* it came with a token */
    struct proof proof;
    struct enrolment *enrolment; /* once it is admitted, unless it is local */
    unsigned silent_patrols;
    struct machine *machine; /* an agent's */
    struct peer_feed *feed;  /* see broker/entities.c */
};

/* Each takes over a connection to the local socket, or to the TCP port. */
void peer_accept_local(void *broker, int fd);
void peer_accept_remote(void *broker, struct connection connection);

/* Tells the agents and gateways how things stand, and if this broker is available, admits those
 * that are held; see client/uplink.h. */
void peer_lead_all(struct broker *broker);

/* Due each second. Closes connections that have fallen silent, or whose tokens have ended. */
void peer_patrol(struct broker *broker);

void peer_close_all(struct broker *broker, const struct error *why);

/* The connection to a machine's registered agent, or NULL. */
struct rpc *peer_of_agent(const struct broker *broker, const struct machine *machine);
