/* What many TLS sessions have in common: a server's certificate, or whom a client trusts. Both
 * speak TLS 1.2 or later. A context never changes, so any thread may use it. No error quotes the
 * text that it was given. */
#pragma once

#include "base/error.h"
#include "net/pin.h"

/* The server's own certificate comes first, and then any that vouch for it. */
struct tls_context *tls_context_for_server(const char *cert_pem, const char *key_pem,
                                           struct error *error);

/* Trusts each certificate given, root or not; or with NULL, the system's authorities. */
struct tls_context *tls_context_for_client(const char *ca_pem, struct error *error);

/* The same as for any server, but a client that means to speak RPC is asked for a certificate. It
 * may show any, or none: whoever admits it must judge tls_peer_certificate(). */
struct tls_context *tls_context_for_broker(const char *cert_pem, const char *key_pem,
                                           struct error *error);

/* For speaking RPC to a broker that the pinned authority vouches for. The client's own certificate
 * and key may be NULL. */
struct tls_context *tls_context_for_pin(const struct pin *pin, const char *cert_pem,
                                        const char *key_pem, struct error *error);

/* Both take NULL. It lasts until its creator and each holder have dropped it. */
struct tls_context *tls_context_hold(struct tls_context *context);
void tls_context_drop(struct tls_context *context);
