/* How an agent or a gateway gets its certificate and its configuration, before its role starts. */
#pragma once

#include "client/badge.h"
#include "config/config.h"

/* Joins with the token, which may be NULL, if the badge is missing or no longer gets in. Then it
 * replaces `bundle` with the leader's, and keeps a copy in the state folder as ROLE.config; while
 * the brokers are away, that copy serves. It blocks, and ERROR_UNAVAILABLE is worth trying again.
 */
bool enrol(struct badge *badge, const char *token, struct buffer *bundle, struct error *error);

/* For a role that is running, from another thread: the role finds the new certificate on disk.
 * False if it is left without one that is valid. */
bool enrol_again_if_expired(const struct badge_options *options, const char *token,
                            struct error *error);
