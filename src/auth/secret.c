#include "auth/secret.h"

#include <assert.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <sys/random.h>

#include "os/file.h"

/* Sealed bytes are the nonce, the ciphertext and the tag. */
enum {
    NONCE_BYTES = 12,
    TAG_BYTES = 16,
};

static void fill_randomly(void *bytes, size_t size)
{
    ssize_t got = getrandom(bytes, size, 0);
    assert(got == (ssize_t)size);
}

static struct secret spell(const unsigned char bytes[SECRET_BYTES])
{
    struct secret secret;
    for (size_t i = 0; i < SECRET_BYTES; i++)
        snprintf(secret.text + 2 * i, 3, "%02x", bytes[i]);
    return secret;
}

struct secret secret_generate(void)
{
    unsigned char bytes[SECRET_BYTES];
    fill_randomly(bytes, sizeof(bytes));
    return spell(bytes);
}

struct secret secret_derive(const struct secret *key, struct slice purpose)
{
    unsigned char bytes[SECRET_BYTES];
    bool ok = HMAC(EVP_sha256(), key->text, (int)strlen(key->text),
                   (const unsigned char *)purpose.data, purpose.size, bytes, NULL);
    assert(ok);
    return spell(bytes);
}

bool secret_load(const char *path, struct secret *secret, struct error *error)
{
    struct buffer file = {0};
    bool ok = file_read(path, 4096, &file, error);
    if (!ok && error->code == ERROR_NOT_FOUND) {
        buffer_printf(&file, "%s\n", secret_generate().text);
        ok = file_publish(path, buffer_slice(&file), FILE_SYNC, error);
    }
    struct slice text = slice_trim(buffer_slice(&file));
    snprintf(secret->text, sizeof(secret->text), "%.*s", SLICE_ARGS(text));
    if (ok && (text.size != sizeof(secret->text) - 1 ||
               strspn(secret->text, "0123456789abcdef") != text.size))
        ok = error_set(error, ERROR_FAILED,
                       "%s must hold %d hexadecimal digits; delete it to have a new one made", path,
                       2 * SECRET_BYTES);
    buffer_free(&file);
    return ok;
}

bool secret_matches(const struct secret *secret, struct slice offered)
{
    return offered.size == sizeof(secret->text) - 1 &&
           CRYPTO_memcmp(secret->text, offered.data, offered.size) == 0;
}

/* Writes as many bytes as it reads. The tag is an output when sealing and an input otherwise. */
static bool transform(const struct secret *key, bool sealing, const char *nonce, struct slice from,
                      char *to, char *tag)
{
    unsigned char bytes[SECRET_BYTES];
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int size = 0;
    bool ok = cipher && OPENSSL_hexstr2buf_ex(bytes, sizeof(bytes), NULL, key->text, '\0') &&
              EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, bytes,
                                (const unsigned char *)nonce, sealing) &&
              (sealing || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_BYTES, tag)) &&
              (!from.size || EVP_CipherUpdate(cipher, (unsigned char *)to, &size,
                                              (const unsigned char *)from.data, (int)from.size)) &&
              EVP_CipherFinal_ex(cipher, (unsigned char *)to + size, &size) &&
              (!sealing || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_BYTES, tag));
    EVP_CIPHER_CTX_free(cipher);
    return ok;
}

bool secret_seal(const struct secret *key, struct slice plain, struct buffer *out)
{
    size_t size = NONCE_BYTES + plain.size + TAG_BYTES;
    char *nonce = buffer_reserve(out, size);
    fill_randomly(nonce, NONCE_BYTES);
    if (!transform(key, true, nonce, plain, nonce + NONCE_BYTES, nonce + size - TAG_BYTES))
        return false;
    out->size += size;
    return true;
}

bool secret_unseal(const struct secret *key, struct slice sealed, struct buffer *out)
{
    if (sealed.size < NONCE_BYTES + TAG_BYTES)
        return false;
    struct slice text = {sealed.data + NONCE_BYTES, sealed.size - NONCE_BYTES - TAG_BYTES};
    char tag[TAG_BYTES];
    memcpy(tag, text.data + text.size, TAG_BYTES);
    if (!transform(key, false, sealed.data, text, buffer_reserve(out, text.size), tag))
        return false;
    out->size += text.size;
    return true;
}
