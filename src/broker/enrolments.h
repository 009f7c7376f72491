/* The agents and gateways that have joined. Each is the record enrolment/ROLE/NAME:
 *
 *     {pin, is_sites, expires_at_ms, joined_at_ms, revoked_at_ms}
 *
 * A certificate gets in only under an enrolment, so revoking takes effect at once, with no list to
 * hand round. tutti's own must be for the pinned key; the site's, which it may renew as it likes,
 * need only be for the name. */
#pragma once

#include "broker/peer.h"

#define ENROLMENTS_PREFIX "enrolment/"

struct enrolments *enrolments_create(void);
void enrolments_destroy(struct enrolments *enrolments);
bool enrolments_restore(struct broker *broker, struct slice id, struct slice record);

/* Lets in a peer that has proved its name, unless that is connected already. */
bool enrolments_admit(struct peer *peer, struct error *error);

/* For any peer whose connection has closed. */
void enrolments_release(struct peer *peer);

/* Whether an agent of that name has joined, and has not been revoked. */
bool enrolments_has_agent(const struct broker *broker, const char *host);

/* For a host that has ceased to exist. It is cut off, and its name is free. The caller seals. */
void enrolments_drop_agent(struct broker *broker, const char *host);
