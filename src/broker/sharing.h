/* Tells the gateway the values of its instances that only the broker knows: those of the hosts and
 * devices that they stand on, and those that ELIMs report. */
#pragma once

#include "net/rpc.h"
#include "ontology/ontology.h"

/* The ontology must outlive it. */
struct sharing *sharing_create(uv_loop_t *loop, const struct ontology *ontology);
void sharing_destroy(struct sharing *sharing);

/* A later gateway takes the place of an earlier one. */
void sharing_attach(struct sharing *sharing, struct rpc *gateway);
void sharing_detach(struct sharing *sharing, struct rpc *gateway);

/* NULL while there is none. */
struct rpc *sharing_gateway(const struct sharing *sharing);

/* Says that an agent reports this resource of instances. */
void sharing_include(struct sharing *sharing, resource_id resource);
