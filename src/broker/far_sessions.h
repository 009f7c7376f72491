/* Lists and controls, from their origin, the sessions that have overflowed to a service's twins.
 *
 *     peer.sessions {service, action, session, user}    -> the caller's rows, as a binary
 *
 * The action is "list", or one of those of service_control(). */
#pragma once

#include "broker/services.h"

/* For a call about sessions that the dispatcher here has answered, or with `missing` has not found
 * the session of. It asks the peers, and then finishes the call. `params` are the dispatcher's. */
void far_sessions_go_on(struct call *call, const char *service, struct slice params,
                        const struct error *missing);

call_handler_fn far_sessions_serve;
