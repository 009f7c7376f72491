#include "auth/token.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"

#define PREFIX "tutti_"

const char *const token_role_names[TOKEN_ROLE_COUNT] = {"viewer", "user", "admin", "agent",
                                                        "gateway"};

/* Takes "_" and that many hexadecimal digits off the end. */
static bool take_digits(struct slice *text, char *digits, size_t count)
{
    if (text->size <= count || text->data[text->size - count - 1] != '_')
        return false;
    text->size -= count + 1;
    memcpy(digits, text->data + text->size + 1, count);
    digits[count] = '\0';
    return strspn(digits, "0123456789abcdef") == count;
}

bool token_parse(struct slice text, struct token_text *parts)
{
    text = slice_trim(text);
    if (!slice_starts_with(text, PREFIX))
        return false;
    text = slice_skip(text, strlen(PREFIX));
    return take_digits(&text, parts->pin.text, PIN_DIGITS) &&
           take_digits(&text, parts->secret.text, sizeof(parts->secret.text) - 1) &&
           text.size < sizeof(parts->id) &&
           snprintf(parts->id, sizeof(parts->id), "%.*s", SLICE_ARGS(text)) > 0;
}

char *token_spell(const struct token_text *parts)
{
    return text_format(PREFIX "%s_%s_%s", parts->id, parts->secret.text, parts->pin.text);
}

void token_destroy(struct token *token)
{
    if (!token)
        return;
    free(token->id);
    free(token->cluster);
    free(token->user);
    free(token->consumers);
    free(token->hosts);
    free(token->note);
    free(token->created_by);
    free(token);
}

/* A secret is random and long, so a slow hash would add nothing. */
struct secret token_digest(const struct secret *secret)
{
    return secret_derive(secret, SLICE("a token's digest"));
}

static const char *state_of(const struct token *token, int64_t now_ms)
{
    if (token->revoked_at_ms)
        return "revoked";
    return token->expires_at_ms && token->expires_at_ms <= now_ms ? "expired" : "valid";
}

bool token_is_valid(const struct token *token, int64_t now_ms, struct error *error)
{
    const char *state = state_of(token, now_ms);
    return strcmp(state, "valid") == 0 ||
           error_set(error, ERROR_DENIED, "token %s has %s%s; ask an admin for another", token->id,
                     token->revoked_at_ms ? "been " : "", state);
}

bool token_has_consumer(const struct token *token, const char *path)
{
    for (struct slice rest = slice_of(token->consumers); rest.size;) {
        if (text_is_under(path, slice_cut(&rest, ',')))
            return true;
    }
    return false;
}

static void put_terms(const struct token *token, struct msgpack_open map)
{
    msgpack_put_text(msgpack_field(map, "role"), token_role_names[token->role]);
    msgpack_put_text(msgpack_field(map, "user"), token->user);
    msgpack_put_text(msgpack_field(map, "hosts"), token->hosts);
    msgpack_put_text(msgpack_field(map, "note"), token->note);
    msgpack_put_text(msgpack_field(map, "created_by"), token->created_by);
}

void token_encode(const struct token *token, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    put_terms(token, map);
    msgpack_put_text(msgpack_field(map, "consumers"), token->consumers);
    msgpack_put_text(msgpack_field(map, "digest"), token->digest.text);
    msgpack_put_text(msgpack_field(map, "cluster"), token->cluster);
    msgpack_put_int(msgpack_field(map, "created_at_ms"), token->created_at_ms);
    msgpack_put_int(msgpack_field(map, "expires_at_ms"), token->expires_at_ms);
    msgpack_put_int(msgpack_field(map, "revoked_at_ms"), token->revoked_at_ms);
}

struct token *token_decode(struct slice id, struct slice record)
{
    enum token_role role = 0;
    while (role < TOKEN_ROLE_COUNT &&
           !slice_is(msgpack_get_bytes(record, "role"), token_role_names[role]))
        role++;
    struct slice digest = msgpack_get_bytes(record, "digest");
    if (role == TOKEN_ROLE_COUNT || digest.size != sizeof(struct secret) - 1)
        return NULL;
    struct token *token = MEMORY_NEW(struct token);
    *token = (struct token){
        .id = slice_copy(id),
        .cluster = msgpack_copy_text(msgpack_get(record, "cluster")),
        .role = role,
        .user = msgpack_copy_text(msgpack_get(record, "user")),
        .consumers = msgpack_copy_text(msgpack_get(record, "consumers")),
        .hosts = msgpack_copy_text(msgpack_get(record, "hosts")),
        .note = msgpack_copy_text(msgpack_get(record, "note")),
        .created_by = msgpack_copy_text(msgpack_get(record, "created_by")),
        .created_at_ms = msgpack_get_int(record, "created_at_ms", 0),
        .expires_at_ms = msgpack_get_int(record, "expires_at_ms", 0),
        .revoked_at_ms = msgpack_get_int(record, "revoked_at_ms", 0),
    };
    memcpy(token->digest.text, digest.data, digest.size);
    return token;
}

struct msgpack_open token_describe(const struct token *token, int64_t now_ms, struct buffer *out)
{
    struct msgpack_open map = msgpack_begin_map(out);
    msgpack_put_text(msgpack_field(map, "id"), token->id);
    msgpack_put_text(msgpack_field(map, "state"), state_of(token, now_ms));
    put_terms(token, map);
    struct msgpack_open consumers = msgpack_begin_array(msgpack_field(map, "consumers"));
    for (struct slice rest = slice_of(token->consumers); rest.size;)
        msgpack_put_string(msgpack_item(consumers), slice_cut(&rest, ','));
    msgpack_put_time(msgpack_field(map, "created_at"), token->created_at_ms);
    msgpack_put_time(msgpack_field(map, "expires_at"), token->expires_at_ms);
    msgpack_put_time(msgpack_field(map, "revoked_at"), token->revoked_at_ms);
    return map;
}
