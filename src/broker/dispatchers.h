/* Keeps a dispatcher running for each service, and informed.
 *
 * A new leader connects to the one that the service's record names, which may be on another
 * broker's host. If that cannot be reached, or falls silent, the leader starts the next
 * *generation* on its own host, and stops the instances of the last. */
#pragma once

#include "broker/services.h"
#include "net/rpc.h"

void dispatchers_watch(struct deployment *deployment);

/* It runs on. Safe to repeat. */
void dispatchers_let_go(struct deployment *deployment);

/* Soon sends it the service and its jobs as they then are. */
void dispatchers_inform(struct deployment *deployment);

bool dispatchers_is_ready(const struct deployment *deployment);

/* Its connection, if it is ready; else ERROR_UNAVAILABLE. */
struct rpc *dispatchers_rpc(const struct deployment *deployment, struct error *error);

/* A locator with a ticket, which the caller frees. Only a client's expires. */
char *dispatchers_locate(const struct deployment *deployment, const char *role, const char *user);
