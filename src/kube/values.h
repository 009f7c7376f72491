/* Objects as entities of the ontology. */
#pragma once

#include "kube/world.h"
#include "ontology/ontology.h"

/* Describes a host and its GPUs anew, or with NULL no more. `withheld` has, for each of the
 * cluster's `resources`, what pods use that are no allocation's members. */
void kube_describe_node(const struct kube_world *world, const struct kube_node *node,
                        const double *withheld, struct ontology *ontology, struct entity host);

/* Adds that its pods have the shared volume, at that path. */
void kube_describe_volume(const char *path, struct ontology *ontology, struct entity host);

/* Adds an entity for a pod, a quota, a queue or an autoscaler, named CLUSTER/KEY. */
struct entity kube_describe_object(const struct kube_world *world, const struct kube_object *object,
                                   struct ontology *ontology);

/* For any built-in resource. An absent text is left unknown. */
void kube_describe_text(struct ontology *ontology, struct entity entity, const char *resource,
                        struct slice text);
void kube_describe_number(struct ontology *ontology, struct entity entity, const char *resource,
                          double number);
