/* What a cluster shows when it calls a peer: a certificate for a key that is derived from the
 * cluster's, so all its brokers have the same. A peer knows it by the pin of that key. */
#pragma once

#include "auth/secret.h"
#include "net/tls.h"

struct passport *passport_create(const struct secret *cluster_key, struct error *error);
void passport_destroy(struct passport *passport);

const struct pin *passport_pin(const struct passport *passport);

/* Begins TLS with a broker that the pinned authority vouches for. It borrows the socket. */
struct tls *passport_connect(const struct passport *passport, const char *authority_pin, int fd,
                             const char *host, struct error *error);

/* The pin of the key that a client has proved to hold; empty if none. `tls` may be NULL. */
struct pin passport_shown(const struct tls *tls);
