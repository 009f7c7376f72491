#include "broker/keyring.h"

#include <ctype.h>

#include "base/text.h"
#include "base/units.h"
#include "broker/routes.h"
#include "config/host_range.h"
#include "os/clock.h"

#define DAY_MS INT64_C(86400000)
#define INVITER "(cloud)" /* which no account can be */

enum {
    ID_DIGITS = 12,
    KEPT_DAYS = 30,
    USUAL_DAYS = 90,
    LONGEST_DAYS = 36500,
    MAX_TEXT_BYTES = 4096,
    MAX_ACCOUNT_BYTES = 128,
    MAX_HOSTS = 100000,
};

struct keyring {
    ARRAY(struct token *) all;
    struct map by_id;
};

struct keyring *keyring_create(void)
{
    return MEMORY_NEW(struct keyring);
}

void keyring_destroy(struct keyring *keyring)
{
    ARRAY_EACH (token, &keyring->all)
        token_destroy(*token);
    ARRAY_FREE(&keyring->all);
    map_free(&keyring->by_id);
    free(keyring);
}

static void add(struct keyring *keyring, struct token *token)
{
    ARRAY_PUSH(&keyring->all, token);
    map_put(&keyring->by_id, slice_of(token->id), token);
}

static bool is_long_over(const struct token *token, int64_t now_ms)
{
    int64_t ended_at_ms = token->revoked_at_ms ? token->revoked_at_ms : token->expires_at_ms;
    return ended_at_ms && now_ms - ended_at_ms > KEPT_DAYS * DAY_MS;
}

static void save(struct broker *broker, const struct token *token)
{
    char *key = text_format(KEYRING_PREFIX "%s", token->id);
    struct buffer record = {0};
    token_encode(token, &record);
    if (is_long_over(token, clock_wall_ms()))
        journal_delete(broker->journal, key);
    else
        journal_put(broker->journal, key, buffer_slice(&record));
    buffer_free(&record);
    free(key);
}

/* One that was made under another cluster.key may be a thief's, so it does not count. Its record
 * stays, in case the key was only mislaid. */
bool keyring_restore(struct broker *broker, struct slice id, struct slice record)
{
    struct token *token = token_decode(id, record);
    if (!token)
        return false;
    if (is_long_over(token, clock_wall_ms()))
        save(broker, token);
    if (slice_is(slice_of(token->cluster), broker->cluster_id.text))
        add(broker->keyring, token);
    else
        token_destroy(token);
    return true;
}

const struct token *keyring_find(const struct keyring *keyring, const struct token_text *text)
{
    const struct token *token = map_get(&keyring->by_id, slice_of(text->id));
    struct secret digest = token_digest(&text->secret);
    return token && secret_matches(&token->digest, slice_of(digest.text)) ? token : NULL;
}

const struct token *keyring_of_user(const struct keyring *keyring, const char *user, int64_t now_ms)
{
    const struct token *newest = NULL;
    ARRAY_EACH (token, &keyring->all) {
        if (slice_is(slice_of((*token)->user), user) &&
            token_is_valid(*token, now_ms, &(struct error){0}) &&
            (!newest || (*token)->created_at_ms > newest->created_at_ms))
            newest = *token;
    }
    return newest;
}

/* A string, or a list of them, which it joins with commas. *text stays NULL if there is none. */
static bool read_text(struct slice params, const char *key, char **text, struct error *error)
{
    struct slice value = msgpack_get(params, key);
    struct slice rest = msgpack_is(value, MSGPACK_ARRAY) ? msgpack_items(value) : value;
    struct buffer joined = {0};
    bool ok = true;
    for (struct slice item; ok && msgpack_take(&rest, &item) && !msgpack_is(value, MSGPACK_NIL);) {
        struct slice part = slice_trim(msgpack_bytes(item));
        ok = msgpack_is(item, MSGPACK_STRING) && part.size &&
             part.size + joined.size < MAX_TEXT_BYTES && text_is_utf8(part) &&
             !slice_holds(part, '\0');
        buffer_printf(&joined, "%s%.*s", joined.size ? "," : "", SLICE_ARGS(part));
    }
    if (ok && joined.size)
        *text = buffer_take(&joined);
    buffer_free(&joined);
    return ok || error_invalid(error, "%s: write text, of up to %d bytes", key, MAX_TEXT_BYTES);
}

static bool read_role(struct token *token, struct slice word, struct error *error)
{
    for (token->role = 0; token->role < TOKEN_ROLE_COUNT; token->role++) {
        if (slice_is_any_case(word, token_role_names[token->role]))
            return true;
    }
    return error_invalid(error, "role: write viewer, user or admin; or agent or gateway, to join");
}

static bool read_expiry(struct token *token, struct slice value, struct error *error)
{
    int64_t ms = (token->role >= TOKEN_AGENT ? 1 : USUAL_DAYS) * DAY_MS;
    if (slice_is_any_case(msgpack_bytes(value), "never"))
        return true;
    if (value.size && !msgpack_is(value, MSGPACK_NIL) &&
        (!units_parse_duration(msgpack_bytes(value), &ms, error) || ms <= 0 ||
         ms > LONGEST_DAYS * DAY_MS))
        return error_invalid(error, "expires: write a time from now, such as 12h or 30d, or never");
    token->expires_at_ms = token->created_at_ms + ms;
    return true;
}

static bool check_user(const struct broker *broker, const struct token *token, struct error *error)
{
    const char *user = token->user;
    if (token->role >= TOKEN_AGENT)
        return !user ||
               error_invalid(error, "user: a token that joins names hosts, and no account");
    if (!user)
        return token->role == TOKEN_VIEWER ||
               error_invalid(error, "user: name the Unix account that its jobs run as");
    for (const char *at = user; *at; at++) {
        if (at - user == MAX_ACCOUNT_BYTES ||
            !(isalnum((unsigned char)*at) || *at == '_' || (at > user && strchr(".-@$\\", *at))))
            return error_invalid(error, "user: '%s' cannot name a Unix account",
                                 TEXT_SHOWN(slice_of(user)));
    }
    return broker->is_privileged || token->role == TOKEN_VIEWER ||
           strcmp(user, broker->account) == 0 ||
           error_set(
               error, ERROR_DENIED,
               "this broker is not root, so it serves only %s; run it as root to serve others",
               broker->account);
}

/* Leaves each as the tree spells it. */
static bool check_consumers(const struct broker *broker, struct token *token, struct error *error)
{
    if (token->role != TOKEN_USER)
        return !token->consumers ||
               error_invalid(error, "consumers: only a token with the role user has them");
    const struct consumer_tree *tree = broker->scheduler.governance->consumers;
    struct buffer paths = {0};
    for (struct slice rest = slice_of(token->consumers ? token->consumers : "/default");
         rest.size;) {
        struct slice path = slice_trim(slice_cut(&rest, ','));
        const struct consumer *consumer = consumer_tree_find(tree, path);
        if (!consumer) {
            buffer_free(&paths);
            consumer_tree_leaf(tree, path, error); /* for its suggestion */
            return error_prefix(error, "consumers");
        }
        buffer_printf(&paths, "%s%s", paths.size ? "," : "", consumer->path);
    }
    free(token->consumers);
    token->consumers = buffer_take(&paths);
    return true;
}

static bool check_hosts(const struct token *token, struct error *error)
{
    uint64_t count;
    if (token->role < TOKEN_AGENT)
        return !token->hosts ||
               error_invalid(error, "hosts: only a token with the role agent or gateway has them");
    if (!token->hosts)
        return error_invalid(
            error, "hosts: say which names may join with it, as in 'gpu[01-16]' or 'spot-*'");
    for (const char *at = token->hosts; *at; at++) {
        if (!isalnum((unsigned char)*at) && !strchr(".-_[],*", *at))
            return error_invalid(error,
                                 "hosts: no host can be named as in '%s'; write names or ranges "
                                 "with only commas between, and * for any part",
                                 TEXT_SHOWN(slice_of(token->hosts)));
    }
    if (!host_range_count(slice_of(token->hosts), &count, error))
        return error_prefix(error, "hosts");
    return count <= MAX_HOSTS ||
           error_invalid(error, "hosts: that is over %d names; write * for a part of them",
                         MAX_HOSTS);
}

static bool read_terms(const struct call *call, struct slice params, struct token *token,
                       struct error *error)
{
    if (!read_role(token, msgpack_get_bytes(params, "role"), error) ||
        !read_text(params, "user", &token->user, error) ||
        !read_text(params, "consumers", &token->consumers, error) ||
        !read_text(params, "hosts", &token->hosts, error) ||
        !read_text(params, "note", &token->note, error) ||
        !read_expiry(token, msgpack_get(params, "expires"), error))
        return false;
    if (token->role == TOKEN_ADMIN && !token->user)
        token->user = text_copy(call->principal.name);
    return check_user(call->broker, token, error) && check_consumers(call->broker, token, error) &&
           check_hosts(token, error);
}

static void describe_change(struct call *call, const struct token *token)
{
    const char *whom = token->hosts ? token->hosts : token->user ? token->user : "anyone";
    call_describe(call, "token %s: %s, for %s%s%s", token->id, token_role_names[token->role], whom,
                  token->consumers ? " in " : "", token->consumers ? token->consumers : "");
}

/* Takes over the token, and returns its text. */
static char *mint(struct broker *broker, struct token *token, const char *creator)
{
    struct token_text parts = {.secret = secret_generate(),
                               .pin = *authority_pin(broker->authority)};
    do
        memcpy(parts.id, secret_generate().text, ID_DIGITS);
    while (map_get(&broker->keyring->by_id, slice_of(parts.id)));
    token->id = text_copy(parts.id);
    token->digest = token_digest(&parts.secret);
    token->cluster = text_copy(broker->cluster_id.text);
    token->created_by = text_copy(creator);
    add(broker->keyring, token);
    return token_spell(&parts);
}

char *keyring_invite(struct broker *broker, const char *host, int64_t lasts_ms)
{
    struct token *token = MEMORY_NEW(struct token);
    int64_t now_ms = clock_wall_ms();
    *token = (struct token){.role = TOKEN_AGENT,
                            .hosts = text_copy(host),
                            .created_at_ms = now_ms,
                            .expires_at_ms = now_ms + lasts_ms};
    char *text = mint(broker, token, INVITER);
    save(broker, token);
    return text;
}

void keyring_withdraw_invitations(struct broker *broker, const char *host)
{
    ARRAY_EACH (each, &broker->keyring->all) {
        struct token *token = *each;
        if (token->revoked_at_ms || !slice_is(slice_of(token->hosts), host) ||
            !slice_is(slice_of(token->created_by), INVITER))
            continue;
        token->revoked_at_ms = clock_wall_ms();
        save(broker, token);
    }
}

static enum call_outcome create(struct call *call, struct slice params, struct error *error)
{
    struct broker *broker = call->broker;
    struct token *token = MEMORY_NEW(struct token);
    token->created_at_ms = clock_wall_ms();
    if (!read_terms(call, params, token, error)) {
        token_destroy(token);
        return CALL_FAILED;
    }
    char *text = mint(broker, token, call->principal.name);
    describe_change(call, token);
    save(broker, token);
    msgpack_put_text(
        msgpack_field(token_describe(token, token->created_at_ms, &call->result), "token"), text);
    free(text);
    return CALL_ANSWERED;
}

static int compare_ages(const void *first, const void *second)
{
    const struct token *a = *(struct token *const *)first;
    const struct token *b = *(struct token *const *)second;
    return a->created_at_ms == b->created_at_ms  ? strcmp(a->id, b->id)
           : a->created_at_ms > b->created_at_ms ? 1
                                                 : -1;
}

static enum call_outcome list(struct call *call, struct slice params, struct error *error)
{
    (void)params, (void)error;
    struct keyring *keyring = call->broker->keyring;
    int64_t now_ms = clock_wall_ms();
    if (keyring->all.count)
        qsort(keyring->all.items, keyring->all.count, sizeof(struct token *), compare_ages);
    ARRAY_EACH (token, &keyring->all) {
        if (!is_long_over(*token, now_ms))
            token_describe(*token, now_ms, &call->items);
    }
    return CALL_ANSWERED;
}

/* Its open connections make no more calls, and the next patrol closes them. */
static enum call_outcome withdraw(struct call *call, struct slice params, struct error *error)
{
    struct token *token = map_get(&call->broker->keyring->by_id, msgpack_get_bytes(params, "id"));
    if (!token) /* it might be a secret, so it is not repeated */
        return error_set(error, ERROR_NOT_FOUND,
                         "no token has that id; `tutti token list` shows them");
    if (!token->revoked_at_ms) {
        token->revoked_at_ms = clock_wall_ms();
        describe_change(call, token);
        save(call->broker, token);
    }
    token_describe(token, clock_wall_ms(), &call->result);
    return CALL_ANSWERED;
}

const struct route token_routes[] = {
    {"tokens.list", PERMISSION_ADMINISTER, list, "GET", "tokens", ROUTE_LIST},
    {"tokens.create",
     PERMISSION_ADMINISTER,
     create,
     "POST",
     "tokens",
     ROUTE_RESULT,
     {"role", "user", "consumers", "hosts", "expires", "note"},
     ROUTE_AUDITED},
    {"tokens.revoke", PERMISSION_ADMINISTER, withdraw, "POST", "tokens/{id}/revoke",
     .flags = ROUTE_AUDITED},
    {0},
};
