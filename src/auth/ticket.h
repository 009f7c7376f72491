/* What a broker gives out to let its bearer in at one dispatcher, which has only that key. It reads
 * ROLE:EXPIRY:SIGNATURE:USER. */
#pragma once

#include <stdint.h>

#include "auth/secret.h"

/* The caller frees it. An expiry is since the epoch, or 0 for never. */
char *ticket_write(const struct secret *key, const char *role, const char *user,
                   int64_t expires_at_ms);

/* Gives its user, who is a part of the ticket. */
bool ticket_check(const struct secret *key, struct slice role, struct slice ticket, int64_t now_ms,
                  struct slice *user, struct error *error);
