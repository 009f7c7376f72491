#include "auth/passport.h"

#include <stdio.h>

#include "auth/mint.h"
#include "base/memory.h"
#include "net/certificate.h"

#define LAST_DAY_MS INT64_C(253402214400000) /* it holds for as long as its pin is listed */

struct passport {
    char *cert_pem;
    char *key_pem;
    struct pin pin;
};

struct passport *passport_create(const struct secret *cluster_key, struct error *error)
{
    struct secret seed = secret_derive(cluster_key, SLICE("the key among peers"));
    struct mint_order order = {MINT_CLIENT, "tutti cluster", NULL, mint_key_from(&seed),
                               0,           LAST_DAY_MS};
    struct mint_order issuing = {MINT_AUTHORITY, order.title, NULL, order.key, 0, LAST_DAY_MS};
    X509 *issuer = mint_certificate(&issuing, NULL, order.key);
    X509 *certificate = issuer ? mint_certificate(&order, issuer, order.key) : NULL;
    struct passport *passport = MEMORY_NEW(struct passport);
    *passport =
        (struct passport){mint_spell_certificate(certificate), mint_spell_private_key(order.key)};
    if (certificate)
        passport->pin = certificate_pin(certificate);
    X509_free(certificate);
    X509_free(issuer);
    EVP_PKEY_free(order.key);
    if (passport->cert_pem && passport->key_pem)
        return passport;
    passport_destroy(passport);
    error_fill(error, ERROR_FAILED, "OpenSSL could not make the cluster's certificate");
    return NULL;
}

void passport_destroy(struct passport *passport)
{
    if (!passport)
        return;
    free(passport->cert_pem);
    free(passport->key_pem);
    free(passport);
}

const struct pin *passport_pin(const struct passport *passport)
{
    return &passport->pin;
}

struct tls *passport_connect(const struct passport *passport, const char *authority_pin, int fd,
                             const char *host, struct error *error)
{
    struct pin pin;
    snprintf(pin.text, sizeof(pin.text), "%s", authority_pin);
    struct tls_context *context =
        tls_context_for_pin(&pin, passport->cert_pem, passport->key_pem, error);
    struct tls *tls = context ? tls_connect(context, fd, host) : NULL;
    if (context && !tls)
        error_fill(error, ERROR_FAILED, "cannot begin TLS");
    tls_context_drop(context);
    return tls;
}

struct pin passport_shown(const struct tls *tls)
{
    const X509 *certificate = tls ? tls_peer_certificate(tls) : NULL;
    return certificate ? certificate_pin(certificate) : (struct pin){""};
}
