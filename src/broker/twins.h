/* Sessions and tasks overflow to a service's twin: the service of the same name at a peer, which
 * has the same user, consumer, resReq and spec, and so keeps the same promises.
 *
 *     peer.connect {service, user, terms}    -> {locator}, if the twin has room
 *
 * The ticket in that is for the user ORIGIN:USER, which tells the twin's dispatcher to pass none of
 * the session's tasks on. No task passes through a broker. */
#pragma once

#include "broker/services.h"

/* NULL if nothing of the service overflows. */
const struct service_overflow *twins_policy(const struct deployment *deployment);

/* For its dispatcher, as service_take_overflow() has it. */
void twins_brief(const struct deployment *deployment, struct buffer *out);

/* Gets {locator}, or an empty slice if no peer has room. The search is gone by then. */
typedef void twins_found_fn(void *context, struct slice answer);

/* Asks the peers, the best first, for that user. NULL if there is none to ask. */
struct twin_search *twins_seek(const struct deployment *deployment, const char *user,
                               twins_found_fn *found, void *context);
void twins_cancel(struct twin_search *search);

call_handler_fn twins_admit;
