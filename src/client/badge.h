/* What an agent or a gateway keeps from having joined. In its state folder, for the role ROLE:
 *
 *     ROLE.joined    {name, pin, brokers}
 *     ROLE.key       its private key, which never leaves the host
 *     ROLE.next      a key that is to replace that, until a broker has accepted it
 *     ROLE.crt       its certificate
 *
 * With the site's own certificate and key, those two are wherever the site keeps them. One thread
 * at a time may use a badge. */
#pragma once

#include "auth/keyfiles.h"
#include "client/addresses.h"
#include "net/tls_context.h"

/* What these point at must outlive the badge. */
struct badge_options {
    const char *state_dir;
    const char *role;
    const char *name;
    const char *cert_file; /* the site's own: both, or neither */
    const char *key_file;
};

struct badge {
    struct badge_options options;
    struct pin pin;  /* empty until it has joined */
    char *joined_as; /* likewise NULL */
    struct addresses brokers;
    /* The rest is private. */
    char *cert_path;
    char *key_path;
    struct keyfiles files;
    struct tls_context *tls;
    int64_t expires_at_ms;
    int64_t renew_at_ms;
};

/* Reads whatever is there. Free it in either case. */
bool badge_open(struct badge *badge, const struct badge_options *options, struct error *error);
void badge_free(struct badge *badge);

/* Whom it trusts from now on. */
void badge_pin(struct badge *badge, const struct pin *pin);

/* Writes the name, the pin and the brokers. */
bool badge_save(struct badge *badge, struct error *error);

/* With the certificate as it is on disk now. It lasts until the next call. */
struct tls_context *badge_tls(struct badge *badge, struct error *error);

/* These two are as of the last badge_tls(). Only tutti's own certificates fall due. */
bool badge_has_expired(const struct badge *badge);
bool badge_is_due(const struct badge *badge);

enum badge_key {
    BADGE_KEY_OWN,
    BADGE_KEY_NEXT,
};

/* In PEM, for the caller to free. It makes the key if there is none. */
char *badge_public_key(const struct badge *badge, enum badge_key which, struct error *error);

/* Makes the next key its own. */
bool badge_take_next_key(const struct badge *badge, struct error *error);

bool badge_store_certificate(struct badge *badge, struct slice pem, struct error *error);
