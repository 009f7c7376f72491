/* libssl, loaded on first use: linking it would slow the start of every command and shim. Only the
 * net/tls files include this. libcrypto is linked, and is called directly. */
#pragma once

#include <openssl/ssl.h>

#include "base/error.h"
#include "net/certificate.h"
#include "ontology/shared.h"

#define TLS_LIBRARY_CALLS(CALL)                                                                    \
    CALL(TLS_method)                                                                               \
    CALL(SSL_CTX_new)                                                                              \
    CALL(SSL_CTX_free)                                                                             \
    CALL(SSL_CTX_ctrl)                                                                             \
    CALL(SSL_CTX_get_cert_store)                                                                   \
    CALL(SSL_CTX_set_alpn_protos)                                                                  \
    CALL(SSL_CTX_set_alpn_select_cb)                                                               \
    CALL(SSL_CTX_set_cert_verify_callback)                                                         \
    CALL(SSL_CTX_set_default_verify_paths)                                                         \
    CALL(SSL_CTX_set_num_tickets)                                                                  \
    CALL(SSL_CTX_set_options)                                                                      \
    CALL(SSL_CTX_set_verify)                                                                       \
    CALL(SSL_CTX_use_cert_and_key)                                                                 \
    CALL(SSL_new)                                                                                  \
    CALL(SSL_free)                                                                                 \
    CALL(SSL_ctrl)                                                                                 \
    CALL(SSL_get0_param)                                                                           \
    CALL(SSL_get0_peer_certificate)                                                                \
    CALL(SSL_get_error)                                                                            \
    CALL(SSL_get_peer_cert_chain)                                                                  \
    CALL(SSL_get_verify_result)                                                                    \
    CALL(SSL_is_init_finished)                                                                     \
    CALL(SSL_peek)                                                                                 \
    CALL(SSL_read)                                                                                 \
    CALL(SSL_set_accept_state)                                                                     \
    CALL(SSL_set_bio)                                                                              \
    CALL(SSL_set_connect_state)                                                                    \
    CALL(SSL_set_verify)                                                                           \
    CALL(SSL_shutdown)                                                                             \
    CALL(SSL_write)

struct tls_library {
#define TLS_LIBRARY_MEMBER(name) __typeof__(name) *(name);
    TLS_LIBRARY_CALLS(TLS_LIBRARY_MEMBER)
#undef TLS_LIBRARY_MEMBER
};

struct tls_context {
    struct shared shared;
    struct tls_library library;
    SSL_CTX *settings;
    BIO_METHOD *transport;
    struct pin pin; /* a client's of a broker; else empty */
};

/* The library stays loaded for as long as the process runs. */
bool tls_library_load(struct tls_library *library, struct error *error);

/* OpenSSL's words for this thread's oldest error. It forgets them all. */
const char *tls_library_reason(void);

/* How a session reaches its socket; or NULL. */
BIO_METHOD *tls_transport_create(void);
