/* Where a dispatcher is, how it is recognised, and a ticket to get in. As text, for an instance's
 * environment and for the broker's answers:
 *
 *     HOST:PORT SOCKET UID PIN TICKET
 *
 * On its own host it is reached by SOCKET, an abstract one, which is believed only if UID listens
 * there. From anywhere else it is reached over TLS, under a key of its own. */
#pragma once

#include <sys/types.h>

#include "client/client.h"
#include "wire/url.h"

#define LOCATOR_VARIABLE "TUTTI_DISPATCHER"

enum {
    LOCATOR_PATIENCE_MS = 3000, /* for a connection */
};

struct locator {
    struct url address;
    char socket[48];
    uid_t user;
    struct pin pin;
    char ticket[512];
};

bool locator_parse(struct slice text, struct locator *locator, struct error *error);

/* The caller frees it. */
char *locator_spell(const struct locator *locator);

/* A descriptor, or -1 if it is not on this host. */
int locator_connect_locally(const struct locator *locator);

/* Begins TLS on a connection to its address, or closes that. */
struct tls *locator_secure(const struct locator *locator, int fd, struct error *error);

/* Connects and greets, and blocks meanwhile. A failure is ERROR_UNAVAILABLE unless it is a refusal.
 */
bool locator_connect(const struct locator *locator, const char *role, const char *name,
                     struct client *client, struct error *error);
