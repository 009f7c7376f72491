/* The configuration in force, as agents and gateways on other hosts get it; see config/bundle.h. */
#pragma once

#include "broker/call.h"

/* For the configuration of the newest revision. Each bundle is made when it is first wanted. */
struct bundles *bundles_create(const struct config *config);
void bundles_destroy(struct bundles *bundles);

/* It lasts until the next revision. Empty if it cannot be made, which is logged. */
struct slice bundles_get(struct broker *broker, enum config_use role);

/* Answers with the caller's own, in pieces. */
call_handler_fn bundles_fetch;
