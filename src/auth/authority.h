/* A cluster's certificate authority, as each of its brokers has it.
 *
 * Its key is derived from the cluster's, so a standby needs nothing from the store to hold
 * connections. Where the site has its own authority, that one vouches for the brokers, and a host
 * may have a certificate from either. */
#pragma once

#include "auth/secret.h"
#include "config/broker_section.h"
#include "net/tls.h"

/* `hosts` are the broker's names and addresses, up to a NULL, for HTTPS clients to check. The
 * settings must outlive it. */
struct authority *authority_create(const struct secret *cluster_key,
                                   const struct broker_settings *settings, const char *const *hosts,
                                   struct error *error);
void authority_destroy(struct authority *authority);

/* Whichever authority vouches for the brokers. */
const struct pin *authority_pin(const struct authority *authority);
const char *authority_pem(const struct authority *authority);

/* A session under the broker's certificate, which is renewed or read again as needed; or NULL. */
struct tls *authority_accept(struct authority *authority, int fd);

/* What a certificate has proved. */
struct proof {
    bool is_sites;
    struct pin pin; /* of its key */
    int64_t expires_at_ms;
};

/* A certificate for an agent or a gateway, which the caller frees. */
char *authority_issue(struct authority *authority, const char *role, const char *host,
                      struct slice public_key_pem, struct proof *proof, struct error *error);

/* Checks that a client has shown a current certificate for that host. `tls` may be NULL. */
bool authority_check(const struct authority *authority, const struct tls *tls, const char *host,
                     struct proof *proof, struct error *error);

/* Whether a certificate can be for it: letters, digits and ".-_". */
bool authority_check_host(struct slice host, struct error *error);
