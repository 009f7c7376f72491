#include "auth/mint.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/param_build.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/memory.h"

#define CURVE SN_X9_62_prime256v1

enum {
    POINT_BYTES = 65,
    SERIAL_BITS = 127,
    MAX_PUBLIC_KEY_BYTES = 1024,
};

EVP_PKEY *mint_key(void)
{
    return EVP_PKEY_Q_keygen(NULL, NULL, "EC", CURVE);
}

static EVP_PKEY *key_of(const BIGNUM *scalar, const unsigned char point[POINT_BYTES])
{
    EVP_PKEY *key = NULL;
    OSSL_PARAM_BLD *builder = OSSL_PARAM_BLD_new();
    OSSL_PARAM *parts = NULL;
    EVP_PKEY_CTX *maker = EVP_PKEY_CTX_new_from_name(NULL, "EC", NULL);
    if (builder && maker &&
        OSSL_PARAM_BLD_push_utf8_string(builder, OSSL_PKEY_PARAM_GROUP_NAME, CURVE, 0) &&
        OSSL_PARAM_BLD_push_BN(builder, OSSL_PKEY_PARAM_PRIV_KEY, scalar) &&
        OSSL_PARAM_BLD_push_octet_string(builder, OSSL_PKEY_PARAM_PUB_KEY, point, POINT_BYTES) &&
        (parts = OSSL_PARAM_BLD_to_param(builder)) && EVP_PKEY_fromdata_init(maker) == 1)
        EVP_PKEY_fromdata(maker, &key, EVP_PKEY_KEYPAIR, parts);
    EVP_PKEY_CTX_free(maker);
    OSSL_PARAM_free(parts);
    OSSL_PARAM_BLD_free(builder);
    return key;
}

/* By rejection, as in FIPS 186-5, A.2.2. One candidate in four billion is beyond the order. */
EVP_PKEY *mint_key_from(const struct secret *seed)
{
    EC_GROUP *curve = EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1);
    EC_POINT *point = curve ? EC_POINT_new(curve) : NULL;
    BIGNUM *scalar = NULL;
    struct secret candidate = *seed;
    while (point && BN_hex2bn(&scalar, candidate.text) &&
           (BN_is_zero(scalar) || BN_cmp(scalar, EC_GROUP_get0_order(curve)) >= 0))
        candidate = secret_derive(&candidate, SLICE("the next candidate"));
    unsigned char bytes[POINT_BYTES];
    bool ok = scalar && EC_POINT_mul(curve, point, scalar, NULL, NULL, NULL) &&
              EC_POINT_point2oct(curve, point, POINT_CONVERSION_UNCOMPRESSED, bytes, sizeof(bytes),
                                 NULL) == POINT_BYTES;
    EVP_PKEY *key = ok ? key_of(scalar, bytes) : NULL;
    BN_clear_free(scalar);
    EC_POINT_free(point);
    EC_GROUP_free(curve);
    return key;
}

static bool extend(X509 *certificate, X509 *issuer, const struct mint_order *order)
{
    bool is_authority = order->use == MINT_AUTHORITY;
    const struct {
        int kind;
        const char *value;
    } extensions[] = {
        {NID_basic_constraints, is_authority ? "critical,CA:TRUE,pathlen:0" : "critical,CA:FALSE"},
        {NID_key_usage, is_authority ? "critical,keyCertSign" : "critical,digitalSignature"},
        {NID_ext_key_usage, is_authority                ? NULL
                            : order->use == MINT_SERVER ? "serverAuth"
                                                        : "clientAuth"},
        {NID_subject_alt_name, order->names},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, is_authority ? NULL : "keyid"},
    };
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(extensions); i++) {
        if (!extensions[i].value)
            continue;
        X509_EXTENSION *extension =
            X509V3_EXT_conf_nid(NULL, &context, extensions[i].kind, extensions[i].value);
        ok = extension && X509_add_ext(certificate, extension, -1);
        X509_EXTENSION_free(extension);
    }
    return ok;
}

X509 *mint_certificate(const struct mint_order *order, X509 *issuer, EVP_PKEY *issuer_key)
{
    X509 *certificate = X509_new();
    BIGNUM *serial = BN_new();
    issuer = issuer ? issuer : certificate;
    bool ok = certificate && serial && order->key &&
              X509_set_version(certificate, X509_VERSION_3) &&
              BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
              BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
              X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                         (const unsigned char *)order->title, -1, -1, 0) &&
              X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
              ASN1_TIME_set(X509_getm_notBefore(certificate), order->from_ms / 1000) &&
              ASN1_TIME_set(X509_getm_notAfter(certificate), order->until_ms / 1000) &&
              X509_set_pubkey(certificate, order->key) && extend(certificate, issuer, order) &&
              X509_sign(certificate, issuer_key, EVP_sha256());
    BN_free(serial);
    if (!ok)
        X509_free(certificate);
    return ok ? certificate : NULL;
}

static char *take_text(BIO *text, bool is_written)
{
    char *data;
    long size = is_written ? BIO_get_mem_data(text, &data) : 0;
    char *copy = size > 0 ? slice_copy((struct slice){data, (size_t)size}) : NULL;
    BIO_free(text);
    return copy;
}

char *mint_spell_certificate(X509 *certificate)
{
    BIO *text = BIO_new(BIO_s_mem());
    return take_text(text, certificate && PEM_write_bio_X509(text, certificate));
}

char *mint_spell_private_key(EVP_PKEY *key)
{
    BIO *text = BIO_new(BIO_s_mem());
    return take_text(text, key && PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL));
}

char *mint_spell_public_key(EVP_PKEY *key)
{
    BIO *text = BIO_new(BIO_s_mem());
    return take_text(text, key && PEM_write_bio_PUBKEY(text, key));
}

EVP_PKEY *mint_read_public_key(struct slice pem)
{
    BIO *text = pem.size && pem.size <= MAX_PUBLIC_KEY_BYTES
                    ? BIO_new_mem_buf(pem.data, (int)pem.size)
                    : NULL;
    EVP_PKEY *key = text ? PEM_read_bio_PUBKEY(text, NULL, NULL, "") : NULL;
    BIO_free(text);
    ERR_clear_error();
    char curve[32];
    if (key && EVP_PKEY_get_group_name(key, curve, sizeof(curve), NULL) &&
        strcmp(curve, CURVE) == 0)
        return key;
    EVP_PKEY_free(key);
    return NULL;
}
