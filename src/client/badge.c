#include "client/badge.h"

#include <stdio.h>
#include <unistd.h>

#include "auth/mint.h"
#include "base/text.h"
#include "net/certificate.h"
#include "os/clock.h"
#include "os/file.h"
#include "wire/msgpack.h"

static char *path_of(const struct badge_options *options, const char *ending)
{
    return text_format("%s/%s.%s", options->state_dir, options->role, ending);
}

bool badge_open(struct badge *badge, const struct badge_options *options, struct error *error)
{
    *badge = (struct badge){
        *options,
        .cert_path = options->cert_file ? text_copy(options->cert_file) : path_of(options, "crt"),
        .key_path = options->key_file ? text_copy(options->key_file) : path_of(options, "key"),
    };
    badge->files = (struct keyfiles){badge->cert_path, badge->key_path};
    char *path = path_of(options, "joined");
    struct buffer file = {0};
    bool ok = file_read(path, 1 << 20, &file, error);
    if (ok) {
        struct slice record = buffer_slice(&file);
        snprintf(badge->pin.text, sizeof(badge->pin.text), "%.*s",
                 SLICE_ARGS(msgpack_get_bytes(record, "pin")));
        badge->joined_as = msgpack_copy_text(msgpack_get(record, "name"));
        ok = (badge->joined_as &&
              addresses_add(&badge->brokers, msgpack_get_bytes(record, "brokers"), error)) ||
             error_set(error, ERROR_FAILED, "%s is damaged; delete it, and join again", path);
    }
    buffer_free(&file);
    free(path);
    return ok || error->code == ERROR_NOT_FOUND;
}

void badge_free(struct badge *badge)
{
    tls_context_drop(badge->tls);
    keyfiles_free(&badge->files);
    ARRAY_FREE(&badge->brokers.all);
    free(badge->joined_as);
    free(badge->cert_path);
    free(badge->key_path);
}

void badge_pin(struct badge *badge, const struct pin *pin)
{
    badge->pin = *pin;
    tls_context_drop(badge->tls);
    badge->tls = NULL;
}

bool badge_save(struct badge *badge, struct error *error)
{
    struct buffer brokers = {0}, record = {0};
    addresses_spell(&badge->brokers, &brokers);
    struct msgpack_open map = msgpack_begin_map(&record);
    msgpack_put_text(msgpack_field(map, "name"), badge->options.name);
    msgpack_put_text(msgpack_field(map, "pin"), badge->pin.text);
    msgpack_put_string(msgpack_field(map, "brokers"), buffer_slice(&brokers));
    char *path = path_of(&badge->options, "joined");
    bool ok = file_publish(path, buffer_slice(&record), FILE_SYNC, error);
    if (ok && !badge->joined_as)
        badge->joined_as = text_copy(badge->options.name);
    free(path);
    buffer_free(&record);
    buffer_free(&brokers);
    return ok;
}

/* It falls due halfway through its life. */
static void note_times(struct badge *badge)
{
    STACK_OF(X509) *chain =
        certificate_read_all(buffer_text(&badge->files.cert), "", &(struct error){0});
    const X509 *own = sk_X509_value(chain, 0);
    badge->expires_at_ms = certificate_time_ms(X509_get0_notAfter(own));
    badge->renew_at_ms = (certificate_time_ms(X509_get0_notBefore(own)) + MINT_BACKDATING_MS +
                          badge->expires_at_ms) /
                         2;
    sk_X509_pop_free(chain, X509_free);
}

/* While a site replaces one file and then the other, the pair from before serves. */
struct tls_context *badge_tls(struct badge *badge, struct error *error)
{
    bool has_changed;
    if (!keyfiles_read(&badge->files, &has_changed, error) || (!has_changed && badge->tls))
        return badge->tls;
    struct tls_context *tls = tls_context_for_pin(&badge->pin, buffer_text(&badge->files.cert),
                                                  buffer_text(&badge->files.key), error);
    if (tls) {
        tls_context_drop(badge->tls);
        badge->tls = tls;
        note_times(badge);
    }
    return badge->tls;
}

bool badge_has_expired(const struct badge *badge)
{
    return clock_wall_ms() >= badge->expires_at_ms;
}

bool badge_is_due(const struct badge *badge)
{
    return !badge->options.cert_file && clock_wall_ms() >= badge->renew_at_ms;
}

static bool make_key(const char *path, struct error *error)
{
    EVP_PKEY *key = mint_key();
    char *pem = mint_spell_private_key(key);
    bool ok = pem ? file_publish(path, slice_of(pem), FILE_SYNC, error)
                  : error_set(error, ERROR_FAILED, "OpenSSL could not make a key");
    free(pem);
    EVP_PKEY_free(key);
    return ok;
}

char *badge_public_key(const struct badge *badge, enum badge_key which, struct error *error)
{
    struct buffer file = {0};
    char *path = path_of(&badge->options, which == BADGE_KEY_NEXT ? "next" : "key");
    bool ok =
        (access(path, F_OK) == 0 || make_key(path, error)) && keyfiles_read_pem(path, &file, error);
    EVP_PKEY *key = ok ? certificate_read_key(buffer_text(&file), error) : NULL;
    char *pem = mint_spell_public_key(key);
    if (ok && !pem)
        error_fill(error, ERROR_FAILED,
                   "%s is damaged; delete it, have this host revoked, and join again", path);
    EVP_PKEY_free(key);
    buffer_free(&file);
    free(path);
    return pem;
}

bool badge_take_next_key(const struct badge *badge, struct error *error)
{
    char *path = path_of(&badge->options, "next");
    bool ok = rename(path, badge->key_path) == 0 || error_system(error, "cannot rename %s", path);
    free(path);
    return ok;
}

bool badge_store_certificate(struct badge *badge, struct slice pem, struct error *error)
{
    return file_publish(badge->cert_path, pem, FILE_SYNC, error) && badge_tls(badge, error);
}
