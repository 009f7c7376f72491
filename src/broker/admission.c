#include "broker/admission.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "broker/keyring.h"
#include "os/clock.h"

/* A pass has the form of a token whose id is pass:EXPIRY:owner:ACCOUNT, or pass:EXPIRY::ACCOUNT. */
#define PASS_PREFIX "pass:"

enum {
    PASS_MS = 60000
};

bool admission_is_owner(uid_t user)
{
    return user == 0 || user == geteuid();
}

/* A configuration names hooks, which agents run as root. */
static unsigned permissions_of(enum token_role role, bool may_be_root)
{
    unsigned as_root =
        role == TOKEN_ADMIN ? PERMISSION_BE_ROOT | PERMISSION_APPLY : PERMISSION_BE_ROOT;
    return principal_permissions_of(role) | (may_be_root ? as_root : 0);
}

/* Root's jobs under another's broker are that user's, as they can be nobody else's. */
static struct principal owner(const struct broker *broker, bool may_be_root, const char *way)
{
    return principal_create(broker->account, permissions_of(TOKEN_ADMIN, may_be_root), way);
}

static struct principal holder(const struct broker *broker, const struct token *token,
                               const char *way)
{
    unsigned permissions = permissions_of(token->role, broker->options.root_token);
    struct principal principal = principal_create(token->user, permissions, way);
    principal.token = token;
    return principal;
}

static bool admit_account(const struct broker *broker, const char *user,
                          struct principal *principal, struct error *error)
{
    if (!broker->is_privileged)
        return error_set(error, ERROR_DENIED,
                         "this broker serves only %s; start your own with `tutti up`",
                         broker->account);
    if (!broker->available) {
        *error = broker->fault;
        return false;
    }
    const struct token *token = keyring_of_user(broker->keyring, user, clock_wall_ms());
    if (!token)
        return error_set(error, ERROR_DENIED,
                         "%s may not use this cluster; ask an admin to run `tutti token create "
                         "--role user --user %s`",
                         user, user);
    *principal = holder(broker, token, "socket");
    return true;
}

bool admission_of_local_user(const struct broker *broker, uid_t user, struct principal *principal,
                             struct error *error)
{
    if (admission_is_owner(user)) {
        *principal = owner(broker, true, "socket");
        return true;
    }
    char *name = principal_name_of_user(user);
    bool ok = admit_account(broker, name, principal, error);
    free(name);
    return ok;
}

char *admission_write_pass(const struct broker *broker, uid_t user)
{
    char *name =
        admission_is_owner(user) ? text_copy(broker->account) : principal_name_of_user(user);
    struct token_text parts = {.pin = *authority_pin(broker->authority)};
    snprintf(parts.id, sizeof(parts.id), PASS_PREFIX "%" PRId64 ":%s:%s", clock_wall_ms() + PASS_MS,
             admission_is_owner(user) ? "owner" : "", name);
    parts.secret = secret_derive(&broker->cluster_key, slice_of(parts.id));
    free(name);
    return token_spell(&parts);
}

static bool admit_pass(const struct broker *broker, const struct token_text *parts,
                       struct principal *principal, struct error *error)
{
    struct secret expected = secret_derive(&broker->cluster_key, slice_of(parts->id));
    struct slice rest = slice_of(parts->id + strlen(PASS_PREFIX));
    int64_t expiry_ms;
    if (!secret_matches(&expected, slice_of(parts->secret.text)) ||
        !units_parse_integer(slice_cut(&rest, ':'), clock_wall_ms(), INT64_MAX, &expiry_ms, error))
        return error_set(error, ERROR_DENIED,
                         "the standby's pass is not valid; check that the brokers' clocks agree");
    if (!slice_cut(&rest, ':').size)
        return admit_account(broker, rest.data, principal, error);
    *principal = owner(broker, true, "socket");
    return true;
}

bool admission_of_bearer(const struct broker *broker, struct slice text,
                         struct principal *principal, struct error *error)
{
    if (secret_matches(&broker->token, slice_trim(text))) {
        *principal = owner(broker, broker->options.root_token, "token");
        return true;
    }
    struct token_text parts;
    bool is_formed = token_parse(text, &parts);
    if (is_formed && !broker->available) {
        *error = broker->fault;
        return false;
    }
    if (is_formed && slice_starts_with(slice_of(parts.id), PASS_PREFIX))
        return admit_pass(broker, &parts, principal, error);
    const struct token *token = is_formed ? keyring_find(broker->keyring, &parts) : NULL;
    if (!token)
        return error_set(error, ERROR_DENIED,
                         "the token is wrong; use one from `tutti token create`, or the file "
                         "`token` in the broker's state folder");
    *principal = holder(broker, token, "token");
    return admission_holds(principal, error);
}

bool admission_allows_plain(const struct broker *broker, struct error *error)
{
    return broker->options.is_insecure ||
           error_set(error, ERROR_DENIED,
                     "calls from other hosts need TLS; use https://, or give commands a token from "
                     "`tutti token create`");
}

bool admission_holds(const struct principal *principal, struct error *error)
{
    return !principal->token || token_is_valid(principal->token, clock_wall_ms(), error);
}
