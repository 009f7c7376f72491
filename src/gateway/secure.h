/* What one configuration needs for TLS: the gateway's own certificate, and whom it trusts for each
 * instance. It never changes, so any thread may use it. */
#pragma once

#include "config/config.h"

/* OpenSSL is not touched unless the configuration asks for TLS. */
struct secure *secure_create(const struct config *config, struct error *error);
void secure_destroy(struct secure *secure);
