#include "cli/enrol.h"

#include "auth/token.h"
#include "base/text.h"
#include "client/client.h"
#include "os/file.h"
#include "os/log.h"

enum {
    MAX_BUNDLE_BYTES = 1 << 30
};

static bool call(struct badge *badge, struct tls_context *tls, const char *token,
                 const char *method, struct slice params, struct buffer *answer,
                 struct error *error)
{
    struct buffer addresses = {0}, pieces = {0};
    addresses_spell(&badge->brokers, &addresses);
    struct client client = {
        {NULL, buffer_text(&addresses), token, badge->options.role, badge->options.name, tls}, -1};
    answer->size = 0;
    bool ok = client_connect(&client, error) &&
              client_call(&client, method, params, &pieces, answer, error);
    answer->size = pieces.size ? 0 : answer->size;
    for (struct slice rest = buffer_slice(&pieces), piece; msgpack_take(&rest, &piece);)
        buffer_append_slice(answer, msgpack_bytes(piece));
    client_close(&client);
    buffer_free(&pieces);
    buffer_free(&addresses);
    return ok;
}

/* The key is on disk before the broker hears of it, so a join that is cut short can be repeated. */
static bool join(struct badge *badge, const char *token, enum badge_key which, struct error *error)
{
    struct token_text parts;
    if (!token_parse(slice_of(token), &parts))
        return error_invalid(
            error,
            "that is not a whole token; make one with `tutti token create --role %s --hosts %s`",
            badge->options.role, badge->options.name);
    badge_pin(badge, &parts.pin);
    bool is_sites = badge->options.cert_file != NULL;
    struct tls_context *tls = is_sites ? badge_tls(badge, error) : NULL;
    char *key = is_sites ? NULL : badge_public_key(badge, which, error);
    struct buffer params = {0}, answer = {0};
    msgpack_put_text(msgpack_field(msgpack_begin_map(&params), "public_key"), key);
    bool ok =
        (tls || key) &&
        call(badge, tls, token, "fleet.join", buffer_slice(&params), &answer, error) &&
        (which == BADGE_KEY_OWN || badge_take_next_key(badge, error)) &&
        (is_sites || badge_store_certificate(
                         badge, msgpack_get_bytes(buffer_slice(&answer), "certificate"), error)) &&
        badge_save(badge, error);
    if (ok)
        log_info("the %s of %s has joined", badge->options.role, badge->options.name);
    buffer_free(&answer);
    buffer_free(&params);
    free(key);
    return ok;
}

static bool fetch(struct badge *badge, struct buffer *bundle, struct error *error)
{
    struct tls_context *tls = badge_tls(badge, error);
    char *path = text_format("%s/%s.config", badge->options.state_dir, badge->options.role);
    bool ok = tls && call(badge, tls, NULL, "config.fetch", (struct slice){0}, bundle, error);
    if (ok &&
        !(file_publish(path, buffer_slice(bundle), FILE_SYNC, error) && badge_save(badge, error)))
        log_warning("%s", error->message);
    if (!ok && error->code == ERROR_UNAVAILABLE &&
        file_read(path, MAX_BUNDLE_BYTES, bundle, &(struct error){0})) {
        log_warning("going on with the last configuration, for want of a leader: %s",
                    error->message);
        ok = true;
    }
    free(path);
    return ok;
}

static bool check_badge(struct badge *badge, struct error *error)
{
    const struct badge_options *options = &badge->options;
    if (!badge->joined_as)
        return error_invalid(error,
                             "this %s has not joined; set TUTTI_TOKEN to one from `tutti token "
                             "create --role %s --hosts %s`",
                             options->role, options->role, options->name);
    if (strcmp(badge->joined_as, options->name) != 0)
        return error_invalid(
            error, "%s belongs to the %s of %s; give that with --name, or give another --state",
            options->state_dir, options->role, badge->joined_as);
    if (!badge_tls(badge, error)) {
        if (error->code == ERROR_NOT_FOUND && !options->cert_file)
            error_append(error, "; if it joined with --cert-file and --key-file, give those again");
        return false;
    }
    return !badge_has_expired(badge) ||
           error_set(error, ERROR_DENIED, "its certificate has expired; %s",
                     options->cert_file ? "have it renewed"
                                        : "start it with a token to join again");
}

bool enrol(struct badge *badge, const char *token, struct buffer *bundle, struct error *error)
{
    bool has_badge = check_badge(badge, error);
    if (has_badge && fetch(badge, bundle, error))
        return true;
    bool is_foreign = badge->joined_as && strcmp(badge->joined_as, badge->options.name) != 0;
    if (!token || is_foreign || (has_badge && error->code == ERROR_UNAVAILABLE))
        return false;
    bool was_denied = error->code == ERROR_DENIED;
    bool ok = join(badge, token, BADGE_KEY_OWN, error);
    /* A key that has been revoked never joins again. */
    if (!ok && error->code == ERROR_DENIED && was_denied && !badge->options.cert_file)
        ok = join(badge, token, BADGE_KEY_NEXT, error);
    return ok && fetch(badge, bundle, error);
}

bool enrol_again_if_expired(const struct badge_options *options, const char *token,
                            struct error *error)
{
    struct badge badge;
    bool ok = badge_open(&badge, options, error) &&
              (check_badge(&badge, error) ||
               (token && error->code == ERROR_DENIED && join(&badge, token, BADGE_KEY_OWN, error)));
    badge_free(&badge);
    return ok;
}
