/* The configuration in force, as agents and gateways on other hosts get it; see config/bundle.h. */
#pragma once

#include "broker/call.h"

/* In a store that brokers share, the files that the newest revision names, so that each need not
 * have them: {revision, sealed}. */
#define BUNDLES_KEY "files"

/* For the configuration of the newest revision. Each bundle is made when it is first wanted. */
struct bundles *bundles_create(const struct config *config);
void bundles_destroy(struct bundles *bundles);

/* Writes that record. It goes after its revision, and the caller seals the change. */
void bundles_save(struct broker *broker);

/* Appends a `files_read` from it, unless it is of another revision than the newest. */
void bundles_unseal(const struct broker *broker, struct slice record, struct buffer *files);

/* It lasts until the next revision. Empty if it cannot be made, which is logged. */
struct slice bundles_get(struct broker *broker, enum config_use role);

/* Answers with the caller's own, in pieces. */
call_handler_fn bundles_fetch;
