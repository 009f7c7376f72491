/* The gateways that are connected, and what passes between them and the broker.
 *
 * Each is told the values of its instances that only the broker knows: those of the hosts and
 * devices that they stand on, and those that ELIMs report. What they say of the instances is merged
 * by broker/testimony.h, and their load goes round by broker/market.h. */
#pragma once

#include <uv.h>

#include "ontology/ontology.h"
#include "ontology/reading.h"

struct peer;

/* The ontology must outlive it, and it must outlive the gateways' connections. */
struct sharing *sharing_create(uv_loop_t *loop, struct ontology *ontology);
void sharing_destroy(struct sharing *sharing);

/* A gateway registers, and is told every value. It does so again when its instances change. */
void sharing_join(struct peer *gateway);
bool sharing_has_joined(const struct peer *peer);

/* Its connection has closed, whether or not it had registered. */
void sharing_leave(struct peer *gateway);

/* A gateway's readings, and the withdrawal of all of them. */
void sharing_hear(struct peer *gateway, const struct reading *readings, size_t count);
void sharing_forget(struct peer *gateway);

/* Says that an agent reports this resource of instances. */
void sharing_include(struct sharing *sharing, resource_id resource);
