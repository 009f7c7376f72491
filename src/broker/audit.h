/* Who changed what. Each entry is the record audit/NUMBER, in 16 digits, and holds what users see.
 * Entries about jobs are kept apart from the rest, so that a busy queue pushes out no others. */
#pragma once

#include "auth/principal.h"
#include "broker/state.h"

#define AUDIT_PREFIX "audit/"

struct audit *audit_create(void);
void audit_destroy(struct audit *audit);
bool audit_restore(struct broker *broker, struct slice number, struct slice record);

/* Write it just before the change, so that they share a commit; the caller seals that. */
void audit_write(struct broker *broker, const struct principal *who, const char *action,
                 struct slice subject);
