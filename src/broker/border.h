/* Admits peer clusters, and answers their calls; broker/overflow.h lists those. */
#pragma once

#include "broker/call.h"
#include "broker/peer.h"

/* For a connection that has greeted as a cluster. It closes that cluster's earlier ones, so nothing
 * that was sent on them can arrive after what is sent on this. */
bool border_admit(struct peer *peer, struct slice hello, struct error *error);

/* After a change of the settings: closes those that they no longer admit. */
void border_review(struct broker *broker);

/* Whether the peer that calls may have work run as that account. */
bool border_check_user(const struct call *call, const char *user, struct error *error);

/* Likewise for a consumer. */
bool border_check_consumer(const struct call *call, const char *path, struct error *error);
bool border_takes_consumer(const struct peer_settings *peer, const char *path);
