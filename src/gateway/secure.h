/* What one configuration needs for TLS: the gateway's own certificate, and whom it trusts for each
 * instance. It never changes, so any thread may use it. */
#pragma once

#include "config/config.h"
#include "net/tls_context.h"

/* OpenSSL is not touched unless the configuration asks for TLS. */
struct secure *secure_create(const struct config *config, struct error *error);
void secure_destroy(struct secure *secure);

/* NULL if clients speak plain HTTP. */
struct tls_context *secure_identity(const struct secure *secure);

/* For one of the configuration's own instances; NULL if it speaks plain HTTP. */
struct tls_context *secure_trust(const struct secure *secure,
                                 const struct config_instance *instance);
