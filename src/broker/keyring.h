/* The cluster's tokens. Each is the record token/ID; see auth/token.h. One that has ended stays for
 * a month, and its memory for the whole term, so a principal may point at it. */
#pragma once

#include "auth/principal.h"
#include "broker/state.h"

#define KEYRING_PREFIX "token/"

struct keyring *keyring_create(void);
void keyring_destroy(struct keyring *keyring);
bool keyring_restore(struct broker *broker, struct slice id, struct slice record);

/* The one with that id and secret, valid or not; or NULL. */
const struct token *keyring_find(const struct keyring *keyring, const struct token_text *text);

/* The newest valid one that names the account, or NULL. */
const struct token *keyring_of_user(const struct keyring *keyring, const char *user,
                                    int64_t now_ms);

/* A token with which one host may join as an agent, for so long. The caller frees it, and seals. */
char *keyring_invite(struct broker *broker, const char *host, int64_t lasts_ms);
void keyring_withdraw_invitations(struct broker *broker, const char *host);
