/* A service's instances, as jobs. Each is scheduled, evicted and charged as any other job is. */
#pragma once

#include "broker/services.h"

/* Acts on a dispatcher's wish (dispatch/service.h). */
void replicas_grant(struct deployment *deployment, struct slice wish);

void replicas_stop_all(struct deployment *deployment);

/* They have the blocked hosts in their requests, so any change of those takes new ones. */
void replicas_stop_waiting(struct deployment *deployment);

bool replicas_has_drained(const struct deployment *deployment);

/* As dispatch/service.h has it. Jobs that have ended are in it this once. Adds the machines that
 * the rest run on, maybe more than once. */
void replicas_put_roster(struct deployment *deployment, struct buffer *out, machine_array *hosts);
