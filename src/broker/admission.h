/* Who is at the other end. Each refusal is ERROR_DENIED, or the broker's fault if it cannot tell.
 */
#pragma once

#include "auth/principal.h"
#include "broker/state.h"

/* The broker's own user, or root. */
bool admission_is_owner(uid_t user);

/* An owner may do anything. Under a root broker, another account has the terms of the newest valid
 * token that names it. */
bool admission_of_local_user(const struct broker *broker, uid_t user, struct principal *principal,
                             struct error *error);

/* From a token, the file `token`, or a pass. */
bool admission_of_bearer(const struct broker *broker, struct slice text,
                         struct principal *principal, struct error *error);

/* A standby's word, good for a minute at the leader, that the bearer is that user of its host. The
 * caller frees it. */
char *admission_write_pass(const struct broker *broker, uid_t user);

/* For a caller on another host who has no TLS. */
bool admission_allows_plain(const struct broker *broker, struct error *error);

/* Whether one who was admitted still may be. */
bool admission_holds(const struct principal *principal, struct error *error);
