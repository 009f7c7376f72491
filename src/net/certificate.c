#include "net/certificate.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <string.h>

/* Without this OpenSSL would ask at the terminal. */
static int refuse_passphrase(char *room, int size, int is_writing, void *was_asked)
{
    (void)room, (void)size, (void)is_writing;
    *(bool *)was_asked = true;
    return -1;
}

STACK_OF(X509) * certificate_read_all(const char *pem, const char *field, struct error *error)
{
    STACK_OF(X509) *all = sk_X509_new_null();
    BIO *text = BIO_new_mem_buf(pem, -1);
    for (X509 *one; (one = PEM_read_bio_X509_AUX(text, NULL, refuse_passphrase, &(bool){0}));)
        sk_X509_push(all, one);
    BIO_free(text);
    bool is_whole = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    ERR_clear_error();
    if (is_whole && sk_X509_num(all) > 0)
        return all;
    if (is_whole)
        error_invalid(error, "%s holds no certificate; name a file with BEGIN CERTIFICATE", field);
    else
        error_invalid(error, "certificate %d in %s is damaged; copy the file again",
                      sk_X509_num(all) + 1, field);
    sk_X509_pop_free(all, X509_free);
    return NULL;
}

EVP_PKEY *certificate_read_key(const char *pem, struct error *error)
{
    bool is_encrypted = false;
    BIO *text = BIO_new_mem_buf(pem, -1);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, refuse_passphrase, &is_encrypted);
    BIO_free(text);
    ERR_clear_error();
    if (!key && is_encrypted)
        error_invalid(error, "key_file is encrypted; write a copy without the passphrase with "
                             "`openssl pkey -in KEY -out COPY`, and name that");
    else if (!key)
        error_invalid(error, "key_file holds no private key that can be read; name a file with "
                             "BEGIN PRIVATE KEY");
    return key;
}

struct pin certificate_pin(const X509 *certificate)
{
    struct pin pin = {""};
    unsigned char *key = NULL;
    unsigned char digest[PIN_DIGITS / 2];
    int size = i2d_X509_PUBKEY(X509_get_X509_PUBKEY(certificate), &key);
    if (size > 0 && EVP_Digest(key, (size_t)size, digest, NULL, EVP_sha256(), NULL)) {
        for (size_t i = 0; i < sizeof(digest); i++)
            snprintf(pin.text + 2 * i, 3, "%02x", digest[i]);
    }
    OPENSSL_free(key);
    return pin;
}

int64_t certificate_time_ms(const ASN1_TIME *time)
{
    struct tm parts;
    return ASN1_TIME_to_tm(time, &parts) ? 1000 * (int64_t)timegm(&parts) : 0;
}

int certificate_verify_pinned(X509_STORE_CTX *check, void *pin)
{
    STACK_OF(X509) *chain = X509_STORE_CTX_get0_untrusted(check);
    STACK_OF(X509) *anchors = sk_X509_new_null();
    for (int i = 0; i < sk_X509_num(chain); i++) {
        if (strcmp(certificate_pin(sk_X509_value(chain, i)).text, ((struct pin *)pin)->text) == 0)
            sk_X509_push(anchors, sk_X509_value(chain, i));
    }
    X509_VERIFY_PARAM *terms = X509_STORE_CTX_get0_param(check);
    X509_VERIFY_PARAM_set_flags(terms, X509_V_FLAG_PARTIAL_CHAIN);
    if (X509_check_host(X509_STORE_CTX_get0_cert(check), CERTIFICATE_BROKER_NAME, 0,
                        X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_WILDCARDS,
                        NULL) == 1) {
        X509_VERIFY_PARAM_set1_host(terms, NULL, 0);
        X509_VERIFY_PARAM_set1_ip(terms, NULL, 0);
    }
    X509_STORE_CTX_set0_trusted_stack(check, anchors);
    bool ok = X509_verify_cert(check) == 1;
    if (sk_X509_num(anchors) <= 0)
        X509_STORE_CTX_set_error(check, X509_V_ERR_APPLICATION_VERIFICATION);
    sk_X509_free(anchors);
    return ok;
}
