#include "net/tls_context.h"

#include <openssl/err.h>

#include "base/memory.h"
#include "base/slice.h"
#include "net/tls_library.h"
#include "os/log.h"

#define RPC_PROTOCOL "tutti"

struct tls_context *tls_context_hold(struct tls_context *context)
{
    if (context)
        shared_hold(&context->shared);
    return context;
}

void tls_context_drop(struct tls_context *context)
{
    if (!context || !shared_drop(&context->shared))
        return;
    if (context->settings)
        context->library.SSL_CTX_free(context->settings);
    BIO_meth_free(context->transport);
    free(context);
}

static long control(struct tls_context *context, int command, long value)
{
    return context->library.SSL_CTX_ctrl(context->settings, command, value, NULL);
}

static bool set_up(struct tls_context *context, struct error *error)
{
    const struct tls_library *library = &context->library;
    if (!tls_library_load(&context->library, error))
        return false;
    ERR_clear_error();
    context->settings = library->SSL_CTX_new(library->TLS_method());
    context->transport = tls_transport_create();
    if (!context->settings || !context->transport)
        return error_set(error, ERROR_FAILED, "OpenSSL does not start: %s; check its openssl.cnf",
                         tls_library_reason());
    /* The system's own policy may be stricter. */
    if (control(context, SSL_CTRL_GET_MIN_PROTO_VERSION, 0) < TLS1_2_VERSION)
        control(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION);
    library->SSL_CTX_set_options(context->settings, SSL_OP_NO_RENEGOTIATION);
    control(context, SSL_CTRL_MODE, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    control(context, SSL_CTRL_SET_READ_AHEAD, 1);
    /* Clients resume by tickets, which cost the server neither memory nor a lock. */
    control(context, SSL_CTRL_SET_SESS_CACHE_MODE, SSL_SESS_CACHE_OFF);
    return true;
}

static bool use_identity(struct tls_context *context, const char *cert_pem, const char *key_pem,
                         struct error *error)
{
    STACK_OF(X509) *chain = certificate_read_all(cert_pem, "cert_file", error);
    if (!chain)
        return false;
    X509 *own = sk_X509_shift(chain);
    EVP_PKEY *key = certificate_read_key(key_pem, error);
    bool ok = key != NULL;
    if (ok && X509_check_private_key(own, key) != 1)
        ok = error_invalid(error, "key_file does not match the first certificate in cert_file; "
                                  "name that certificate's key, and put it before its issuers");
    if (ok && context->library.SSL_CTX_use_cert_and_key(context->settings, own, key, chain, 1) != 1)
        ok = error_invalid(error, "OpenSSL refuses cert_file: %s; have a stronger one issued",
                           tls_library_reason());
    /* Only a warning: a refusal would keep the broker, too, from starting. */
    if (ok && X509_cmp_current_time(X509_get0_notAfter(own)) < 0)
        log_warning(
            "the certificate in cert_file has expired, so clients will refuse it; renew it");
    ERR_clear_error();
    EVP_PKEY_free(key);
    X509_free(own);
    sk_X509_pop_free(chain, X509_free);
    return ok;
}

/* The offer is a series of names, each after its length (RFC 7301). Only a broker has a library. */
static int choose_protocol(SSL *session, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offer, unsigned offer_size, void *library)
{
    static const char *const spoken[] = {RPC_PROTOCOL, "http/1.1", "http/1.0"};
    for (size_t i = library ? 0 : 1; i < COUNT_OF(spoken); i++) {
        for (unsigned at = 0; at < offer_size && offer[at] < offer_size - at; at += 1 + offer[at]) {
            if (!slice_is((struct slice){(const char *)offer + at + 1, offer[at]}, spoken[i]))
                continue;
            *chosen = offer + at + 1;
            *chosen_size = offer[at];
            if (i == 0)
                ((struct tls_library *)library)->SSL_set_verify(session, SSL_VERIFY_PEER, NULL);
            return SSL_TLSEXT_ERR_OK;
        }
    }
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

struct tls_context *tls_context_for_server(const char *cert_pem, const char *key_pem,
                                           struct error *error)
{
    struct tls_context *context = MEMORY_NEW(struct tls_context);
    if (!set_up(context, error) || !use_identity(context, cert_pem, key_pem, error)) {
        tls_context_drop(context);
        return NULL;
    }
    context->library.SSL_CTX_set_alpn_select_cb(context->settings, choose_protocol, NULL);
    return context;
}

/* A refusal in the handshake could not say why. */
static int judge_later(X509_STORE_CTX *check, void *unused)
{
    (void)check, (void)unused;
    return 1;
}

struct tls_context *tls_context_for_broker(const char *cert_pem, const char *key_pem,
                                           struct error *error)
{
    struct tls_context *context = tls_context_for_server(cert_pem, key_pem, error);
    if (!context)
        return NULL;
    struct tls_library *library = &context->library;
    library->SSL_CTX_set_alpn_select_cb(context->settings, choose_protocol, library);
    library->SSL_CTX_set_cert_verify_callback(context->settings, judge_later, NULL);
    library->SSL_CTX_set_options(context->settings, SSL_OP_NO_TICKET);
    library->SSL_CTX_set_num_tickets(context->settings, 0);
    return context;
}

struct tls_context *tls_context_for_pin(const struct pin *pin, const char *cert_pem,
                                        const char *key_pem, struct error *error)
{
    static const unsigned char offer[] = "\x05" RPC_PROTOCOL;
    struct tls_context *context = MEMORY_NEW(struct tls_context);
    const struct tls_library *library = &context->library;
    if (!set_up(context, error) || (cert_pem && !use_identity(context, cert_pem, key_pem, error))) {
        tls_context_drop(context);
        return NULL;
    }
    context->pin = *pin;
    /* Earlier versions would show the client's name to anyone on the way. */
    control(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_3_VERSION);
    library->SSL_CTX_set_verify(context->settings, SSL_VERIFY_PEER, NULL);
    library->SSL_CTX_set_cert_verify_callback(context->settings, certificate_verify_pinned,
                                              &context->pin);
    library->SSL_CTX_set_alpn_protos(context->settings, offer, sizeof(offer) - 1);
    return context;
}

static bool use_authorities(struct tls_context *context, const char *ca_pem, struct error *error)
{
    if (!ca_pem)
        return context->library.SSL_CTX_set_default_verify_paths(context->settings) == 1 ||
               error_set(error, ERROR_FAILED, "cannot read the system's authorities: %s",
                         tls_library_reason());
    STACK_OF(X509) *all = certificate_read_all(ca_pem, "ca_file", error);
    if (!all)
        return false;
    X509_STORE *store = context->library.SSL_CTX_get_cert_store(context->settings);
    X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    for (int i = 0; i < sk_X509_num(all); i++)
        X509_STORE_add_cert(store, sk_X509_value(all, i));
    sk_X509_pop_free(all, X509_free);
    return true;
}

struct tls_context *tls_context_for_client(const char *ca_pem, struct error *error)
{
    static const unsigned char offer[] = "\x08http/1.1";
    struct tls_context *context = MEMORY_NEW(struct tls_context);
    if (!set_up(context, error) || !use_authorities(context, ca_pem, error)) {
        tls_context_drop(context);
        return NULL;
    }
    context->library.SSL_CTX_set_verify(context->settings, SSL_VERIFY_PEER, NULL);
    context->library.SSL_CTX_set_alpn_protos(context->settings, offer, sizeof(offer) - 1);
    return context;
}
