/* Making P-256 keys and X.509 certificates. Each call gives NULL if OpenSSL fails, and strings are
 * PEM that the caller frees. */
#pragma once

#include <openssl/x509.h>

#include "auth/secret.h"

enum {
    MINT_BACKDATING_MS =
        3600000 /* a certificate holds from before it was made, since clocks differ */
};

EVP_PKEY *mint_key(void);

/* The same secret gives the same key. */
EVP_PKEY *mint_key_from(const struct secret *seed);

enum mint_use {
    MINT_AUTHORITY,
    MINT_SERVER,
    MINT_CLIENT,
};

struct mint_order {
    enum mint_use use;
    const char *title; /* its common name */
    const char *names; /* as in "DNS:a,IP:10.0.0.1"; NULL for an authority */
    EVP_PKEY *key;
    int64_t from_ms;
    int64_t until_ms;
};

/* With no issuer it signs itself. */
X509 *mint_certificate(const struct mint_order *order, X509 *issuer, EVP_PKEY *issuer_key);

char *mint_spell_certificate(X509 *certificate);
char *mint_spell_private_key(EVP_PKEY *key);
char *mint_spell_public_key(EVP_PKEY *key);

/* NULL unless it is a P-256 key. */
EVP_PKEY *mint_read_public_key(struct slice pem);
