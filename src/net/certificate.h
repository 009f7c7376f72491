/* Reading certificates and keys, and naming them by pins. No error quotes the text that it was
 * given. */
#pragma once

#include <openssl/x509.h>

#include "base/error.h"
#include "net/pin.h"

/* Every certificate that tutti makes for a broker has this name, and no other has. */
#define CERTIFICATE_BROKER_NAME "broker.tutti.invalid"

/* At least one, or NULL. Other things in the text, such as a key, are passed over. */
STACK_OF(X509) * certificate_read_all(const char *pem, const char *field, struct error *error);
EVP_PKEY *certificate_read_key(const char *pem, struct error *error);

/* Of its public key. */
struct pin certificate_pin(const X509 *certificate);

/* Since the epoch. */
int64_t certificate_time_ms(const ASN1_TIME *time);

/* A callback for SSL_CTX_set_cert_verify_callback(), whose argument is a struct pin. The chain must
 * hold and lead to the pinned authority, and be for a broker of tutti's or for the host dialled. */
int certificate_verify_pinned(X509_STORE_CTX *check, void *pin);
