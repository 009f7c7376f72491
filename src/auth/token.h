/* Tokens. One reads tutti_ID_SECRET_PIN, where PIN names the authority that vouches for the
 * brokers, so that its bearer never shows it to anyone else. Only a digest of the secret is kept.
 */
#pragma once

#include "auth/secret.h"
#include "net/pin.h"
#include "wire/msgpack.h"

enum {
    TOKEN_MAX_ID_BYTES = 320
};

struct token_text {
    char id[TOKEN_MAX_ID_BYTES];
    struct secret secret;
    struct pin pin;
};

/* White space around it is fine. */
bool token_parse(struct slice text, struct token_text *parts);

/* The caller frees it. */
char *token_spell(const struct token_text *parts);

enum token_role {
    TOKEN_VIEWER,
    TOKEN_USER,
    TOKEN_ADMIN,
    TOKEN_AGENT, /* these two can do nothing but join */
    TOKEN_GATEWAY,
    TOKEN_ROLE_COUNT,
};

extern const char *const token_role_names[TOKEN_ROLE_COUNT];

/* Times are since the epoch, and 0 for never. */
struct token {
    char *id;
    struct secret digest;
    char *cluster; /* the name of the cluster's key when it was made */
    enum token_role role;
    char *user;      /* a Unix account; NULL for a token that joins, and maybe for a viewer's */
    char *consumers; /* a user's, with commas between */
    char *hosts;     /* the names that it may join as; see config/host_range.h */
    char *note;
    char *created_by;
    int64_t created_at_ms;
    int64_t expires_at_ms;
    int64_t revoked_at_ms;
};

void token_destroy(struct token *token);

struct secret token_digest(const struct secret *secret);

/* Says why not, as ERROR_DENIED. */
bool token_is_valid(const struct token *token, int64_t now_ms, struct error *error);

/* Whether the consumer is one of its own, or below one. */
bool token_has_consumer(const struct token *token, const char *path);

/* As stored. Decoding gives NULL if the record is damaged. */
void token_encode(const struct token *token, struct buffer *out);
struct token *token_decode(struct slice id, struct slice record);

/* As admins see it. Returns the map, for more. */
struct msgpack_open token_describe(const struct token *token, int64_t now_ms, struct buffer *out);
